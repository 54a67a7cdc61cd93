package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/families"
	"github.com/s1q/s1q/messages"
)

func (a *app) promptCommand() *cobra.Command {
	var input inputFlags
	var training string
	var asJSON bool
	command := &cobra.Command{
		Use:   "prompt FILE...",
		Short: "Show the prompts that the model gets for some jobs",
		Long: `Shows each question's prompt with its length, the pictures' sizes, the adapter and any warnings.
The engine's own code builds them. It needs the model's tokenizer, but no weights and no GPU.
A job's model field counts only where it names a subfolder of --adapters.

A FILE holds jobs, as for s1q decide. The exit status is 1 if one of them would be refused.

--training writes the labelled rows as a training set: each prompt's tokens, its labels' tokens and
the right one, and the pictures as the model sees them. That needs the weights. s1q-tune runs it for
you; see docs/tuning.md.`,
		Example: `  s1q prompt --model demo docs/examples/job.json
  s1q pull --no-weights && s1q prompt --json --image shot.png questions.json`,
		Args: needsJobFiles,
		RunE: func(command *cobra.Command, paths []string) error {
			return a.runPrompt(command, paths, input, training, asJSON)
		},
	}
	input.addTo(command)
	input.addLabelsTo(command)
	command.Flags().BoolVar(&asJSON, "json", false, "write a line of JSON for each job, with the token ids")
	command.Flags().StringVar(&training, "training", "", "write the labelled rows into this new `folder`, for a trainer")
	addSettingFlags(command, "model", "adapter", "family", "adapters", "image_pixels", "control_tokens")
	command.MarkFlagsMutuallyExclusive("training", "json")
	command.MarkFlagsMutuallyExclusive("training", "adapters")
	return command
}

// shownJob has a Preview or an Error.
type shownJob struct {
	File  string `json:"file"`
	Line  int    `json:"line"`
	Model string `json:"model"`
	*engine.Preview
	Error string `json:"error,omitempty"`
}

func (a *app) runPrompt(command *cobra.Command, paths []string, input inputFlags, training string, asJSON bool) (outcome error) {
	if input.labelled = training != ""; !input.labelled && input.labels != nil {
		return wrongCall("--label has no effect without --training")
	}
	run, err := a.openInput(command, paths, input)
	if err != nil {
		return err
	}
	find := a.findTokenizer
	if training != "" {
		find = a.findModel
	}
	model, err := find()
	if err != nil {
		return err
	}
	options, err := a.optionsFor(model)
	if err != nil {
		return err
	}
	previewer, err := engine.OpenPreviewer(options)
	if err != nil {
		return a.modelError(err)
	}
	defer previewer.Close()
	if training != "" {
		return a.writeTrainingSet(command.Context(), training, model, previewer, run)
	}
	for entry, err := range run.Entries(command.Context()) {
		if err != nil {
			return err
		}
		shown := shownJob{File: entry.File, Line: entry.Line, Model: model.name}
		job, err := entry.Decode(run.Screenshot, run.Limits)
		if err == nil {
			shown.Preview, err = previewer.Preview(command.Context(), job.Job)
		}
		if shown.Preview != nil {
			shown.Model = cmp.Or(shown.Extra, model.name)
		}
		if refusal, ofTheJob := errors.AsType[*messages.Error](err); ofTheJob {
			shown.Error, outcome = entry.Locate(refusal).Detail, errReported
		} else if err != nil {
			return err
		}
		if asJSON {
			err = writePrintableJSON(command.OutOrStdout(), shown, "")
		} else {
			_, err = io.WriteString(command.OutOrStdout(), printable(shown.String()))
		}
		if err != nil {
			return err
		}
	}
	return outcome
}

var pictureTokens = regexp.MustCompile(`(?:<\|image(?:_pad)?\|>){2,}`)

func (s shownJob) String() string {
	if s.Preview == nil {
		return fmt.Sprintf("=== Refused: %s\n\n", s.Error)
	}
	var out strings.Builder
	adapter := "no adapter"
	if s.Adapter != "" {
		adapter = "the " + s.Adapter + " adapter"
	}
	fmt.Fprintf(&out, "=== Line %d of %s: %d tokens for %s, with %s\n", s.Line, s.File, s.Tokens, s.Model, adapter)
	if s.Family != families.CuaS1 {
		fmt.Fprintf(&out, "Family: %s\n", s.Family)
	}
	for i, p := range s.Pictures {
		fmt.Fprintf(&out, "Picture %d: %d×%d pixels, which the model sees as %d×%d, in %d tokens\n", i+1, p.Width, p.Height, p.ModelWidth, p.ModelHeight, p.Tokens)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintf(&out, "Warning: %s\n", warning)
	}
	for _, prompt := range s.Prompts {
		part := ""
		if prompt.Final {
			part = ", final round, if each group's first option wins"
		} else if prompt.Group > 0 && len(prompt.Options) == 1 {
			part = ", level " + prompt.Options[0]
		} else if prompt.Group > 0 {
			part = fmt.Sprintf(", group %d", prompt.Group)
		}
		block := ""
		if prompt.State > 0 {
			block = fmt.Sprintf(", of which %d are the state block", prompt.State)
		}
		text := pictureTokens.ReplaceAllStringFunc(prompt.Text, func(run string) string {
			token := run[:strings.IndexByte(run, '>')+1]
			return fmt.Sprintf("%s×%d", token, len(run)/len(token))
		})
		fmt.Fprintf(&out, "\n--- Question %q%s: %d tokens%s\n%s", prompt.Question, part, len(prompt.IDs), block, strings.TrimSuffix(text, "\n")+"\n")
	}
	return out.String() + "\n"
}
