package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/bars"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

type askFlags struct {
	question        string
	choices, levels []string
	images          []string
	json            bool
}

func (a *app) askCommand() *cobra.Command {
	var flags askFlags
	command := &cobra.Command{
		Use:   "ask [TEXT]",
		Short: "Ask one question about a text or a picture, and show the probabilities",
		Long: `Asks the model to pick one of --choice, to rate on the levels of --score, or with neither, to
answer --question with yes or no. A TEXT of - is read from standard input.

It asks the server at --nats, where --model names one of the server's models. Without --nats it
asks a server that runs on this machine. It loads the model itself if there is none, or if it
is given the model, the device or any other setting of theirs.`,
		Example: `  s1q ask "I was charged twice" --choice billing,tech,sales
  s1q ask "I was charged twice" --question "Does the customer want a refund?"
  s1q ask - --question "How urgent is it?" --score low,medium,high < mail.txt
  s1q ask --image shot.png --question "Answer the dialog" --choice "Click Retry,Wait,Click Done"`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return wrongCall("got %d texts; put the text in quotes, and commas between the options", len(args))
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error { return a.runAsk(command, args, flags) },
	}
	set := command.Flags()
	set.StringVarP(&flags.question, "question", "q", "", "what to decide")
	set.StringSliceVar(&flags.choices, "choice", nil, "the `options`, with commas between; put one that has a comma in double quotes")
	set.StringSliceVar(&flags.levels, "score", nil, "the `levels`, lowest first, with commas between")
	set.StringArrayVar(&flags.images, "image", nil, "a PNG, JPEG or WebP `file` to ask about; it may be given up to four times")
	set.BoolVar(&flags.json, "json", false, "write the result as JSON")
	command.MarkFlagsMutuallyExclusive("choice", "score")
	addSettingFlags(command, slices.Concat(engineFlags, natsFlags)...)
	return command
}

func (a *app) runAsk(command *cobra.Command, args []string, flags askFlags) error {
	ctx, cancel := context.WithCancel(command.Context())
	defer cancel()
	job, err := a.jobToAsk(command, args, flags)
	if err != nil {
		return err
	}
	if !a.settings.Given("log.level") { // the log of a load would bury the answer
		a.log = a.log.Level(zerolog.WarnLevel)
	}
	answer, stop, where, err := a.findAnswerer(ctx)
	if err != nil {
		return err
	}
	defer stop()
	sent := time.Now()
	result, err := answer(ctx, job)
	switch {
	case err != nil:
		return err
	case result.Error != nil:
		return result.Error
	case flags.json:
		return writePrintableJSON(command.OutOrStdout(), json.RawMessage(result.Encode(messages.JSON)), "")
	}
	for _, warning := range result.Warnings {
		a.log.Warn().Msg(printable(warning))
	}
	shown := bars.Of(&result.Answers[0])
	if answer := result.Answers[0]; answer.Type == messages.TypeScore {
		shown += fmt.Sprintf("  The expected level is %.2f.\n", answer.Score)
	}
	shown += fmt.Sprintf("  Answered in %.1f ms by %s, %s.\n", 1000*time.Since(sent).Seconds(), result.Model, where)
	_, err = io.WriteString(command.OutOrStdout(), printable(shown))
	return err
}

// jobToAsk puts the job through the decoder, so that it is checked as any other would be.
func (a *app) jobToAsk(command *cobra.Command, args []string, flags askFlags) (asked jobfile.Decoded, err error) {
	question, err := flags.toQuestion(command)
	if err != nil {
		return asked, err
	}
	job, limits := &messages.Job{Questions: []messages.Question{question}}, a.limits()
	if a.settings.Given("nats") && a.settings.Given("model") {
		job.Model = a.settings.Model
	}
	for _, path := range flags.images {
		image, err := readScreenshot(path, limits.ImageBytes)
		if err != nil {
			return asked, err
		}
		job.MoreImages = append(job.MoreImages, image)
	}
	text, err := textToAsk(args, command.InOrStdin(), limits.TextBytes)
	switch {
	case err != nil:
		return asked, err
	case strings.TrimSpace(text) != "":
		job.State = messages.String(text)
	case len(flags.images) == 0:
		return asked, wrongCall("there is nothing to ask about: give a text, or a picture with --image")
	}
	asked.Encoding = messages.MessagePack
	if asked.Body, err = job.Encode(asked.Encoding); err == nil {
		asked.Job, err = messages.DecodeJob(asked.Body, asked.Encoding, limits)
	}
	if err != nil {
		return asked, wrongCallError{err}
	}
	return asked, nil
}

func textToAsk(args []string, stdin io.Reader, limit int) (string, error) {
	switch {
	case len(args) == 0:
		return "", nil
	case args[0] != "-" && isPicture(args[0]):
		return "", wrongCall("%s is a picture; give it with --image", args[0])
	case args[0] != "-":
		return args[0], nil
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(stdin, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > limit {
		return "", wrongCall("standard input is over limits.text_body, %d bytes", limit)
	}
	return strings.TrimRight(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n"), err
}

func (f askFlags) toQuestion(command *cobra.Command) (messages.Question, error) {
	const key = "answer"
	flag, items := "choice", f.choices
	if command.Flags().Changed("score") {
		flag, items = "score", f.levels
	}
	if !command.Flags().Changed(flag) {
		if strings.TrimSpace(f.question) == "" {
			return messages.Question{}, wrongCall("say what to ask: --choice A,B,C, --score LOW,HIGH, or a --question to answer with yes or no")
		}
		return messages.Noul(key, f.question), nil
	}
	question := messages.Choice(key, f.question)
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
		question.Options = append(question.Options, messages.Option{Key: items[i]})
	}
	if len(items) < 2 || slices.Contains(items, "") {
		return question, wrongCall("--%s needs two or more items with commas between, and none of them empty", flag)
	}
	if flag == "score" {
		return messages.Score(key, f.question, items...), nil
	}
	return question, nil
}

// findAnswerer lets a server that nobody named answer only if the engine was given no setting, which it would ignore.
func (a *app) findAnswerer(ctx context.Context) (answer answerFunc, stop func(), where string, err error) {
	if !a.settings.Given("nats") {
		running := false
		if !slices.ContainsFunc(a.settings.All(), a.shapesTheEngine) {
			if running, err = a.serverIsRunning(ctx); err != nil {
				return nil, nil, "", err
			}
		}
		if !running {
			a.settings.CacheBytes.Auto, a.settings.HostCacheBytes.Auto = false, false // there is only one job
			answer, stop, err = a.answerHere(ctx)
			return answer, stop, "in this process", err
		}
	}
	answer, stop, err = a.answerAt(ctx, messages.Live)
	return answer, stop, "on the server", err
}

func (a *app) shapesTheEngine(setting configs.Setting) bool {
	return a.settings.Given(setting.Key) && partOf(setting.Key)&(partPrompt|partRunning) != 0 && !strings.HasPrefix(setting.Key, "log.")
}

func (a *app) serverIsRunning(ctx context.Context) (bool, error) {
	conn, err := a.connect(ctx)
	if errors.Is(err, nats.ErrNoServers) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("%w; or name a model with --model, to load it here", err)
	}
	defer conn.Close()
	q, err := a.openQueue(conn)
	if err != nil {
		return false, err
	}
	workers, err := q.Workers(ctx)
	return slices.ContainsFunc(workers, func(w queue.Heartbeat) bool { return w.State == queue.Ready }), err
}
