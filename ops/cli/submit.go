package cli

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

func (a *app) submitCommand() *cobra.Command {
	var files jobFlags
	var priority string
	command := &cobra.Command{
		Use:   "submit FILE...",
		Short: "Answer files of jobs or tables through the queue",
		Long: `Sends the jobs to the workers and waits for their results, through a full queue or a lost
connection. A job's x_episode and x_id fields name its subject. Ctrl-C withdraws the jobs that have
no x_id, and so does s1q cancel with the name that the run logs. With --url the jobs go through a
gateway, whose key is in the variable S1Q_KEY.

Jobs are sent as bulk work, which gives way to agents' live jobs, unless --priority or a job's
x_priority says otherwise.

` + jobFilesHelp,
		Example: `  s1q submit docs/examples/job.json
  s1q submit --priority live --image shot.png questions.json
  s1q submit --model billing jobs.jsonl.gz
  s1q submit --concurrency 256 --output results.jsonl --resume jobs.jsonl
  s1q submit --state text --questions questions.json --output out.csv in.csv
  S1Q_KEY=… s1q submit --url https://s1q.example.com jobs.jsonl`,
		Args: needsJobFiles,
		RunE: func(command *cobra.Command, paths []string) error {
			var fallback messages.Priority
			if fallback.UnmarshalText([]byte(priority)) != nil || fallback == "" {
				return wrongCall("--priority must be live or bulk, not %q", priority)
			}
			in, err := a.openJobs(command, paths, files)
			if err != nil {
				return err
			}
			return a.answerJobs(command, in, files, func(ctx context.Context) (answerer, error) {
				fleet, err := a.answerInFleet(ctx, command, fallback)
				if command.Flags().Changed("model") {
					fleet.answer = askingFor(a.settings.Model, fleet.answer)
				}
				return fleet, err
			})
		},
	}
	files.addTo(command, 64)
	command.Flags().StringVar(&priority, "priority", string(messages.Bulk), "live or bulk, for jobs without an x_priority")
	addURLFlag(command)
	addSettingFlags(command, natsFlags...)
	addSettingFlags(command, "model")
	model := command.PersistentFlags().Lookup("model")
	model.Usage, model.DefValue = "the name of the fleet's model that answers every job, whichever the job names", ""
	return command
}

// askingFor sends each job to this model, whichever it names.
func askingFor(model string, answer answerFunc) answerFunc {
	return rewriting(answer, func(job *messages.Job) bool {
		named := job.Model
		job.Model = model
		return named != model
	})
}

// answerThroughQueue sends the jobs that name no priority at this one.
func (a *app) answerThroughQueue(ctx context.Context, priority messages.Priority) (fleet answerer, err error) {
	conn, err := a.connect(ctx)
	if err != nil {
		return fleet, err
	}
	q, err := a.openQueue(conn)
	if err == nil {
		fleet.answer, err = a.answerOn(ctx, q, priority)
	}
	if err != nil {
		conn.Close()
		return fleet, err
	}
	fleet.stop, fleet.cancelled = conn.Close, q.Sender().Cancelled
	return fleet, nil
}

// answerAt is answerThroughQueue for a single job.
func (a *app) answerAt(ctx context.Context, priority messages.Priority) (answerFunc, func(), error) {
	fleet, err := a.answerThroughQueue(ctx, priority)
	return fleet.answer, fleet.stop, err
}

func (a *app) answerOn(ctx context.Context, q *queue.Queue, priority messages.Priority) (answerFunc, error) {
	// The client would wait for a missing stream as patiently as for a leader's election.
	if err := q.Find(ctx, q.JobStream(messages.Text)); err != nil {
		return nil, err
	}
	noteKind, err := a.warnOfUnservedKinds(ctx, q)
	if err != nil {
		return nil, err
	}
	jobs, err := client.New(q.Conn, client.Options{
		Namespace: a.settings.Namespace, Domain: q.Domain, RetryFor: math.MaxInt64, Priority: priority, ModelWait: 2 * longWait,
		Log: slog.New(zerolog.NewSlogHandler(a.log)),
	})
	if err != nil {
		return nil, err
	}
	return a.notingLongWaits(func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		noteKind(job.Kind())
		response, err := jobs.Send(ctx, client.Request{
			Kind: job.Kind(), Priority: job.Priority, Episode: job.Episode, ID: job.ID, Encoding: job.Encoding, Body: job.Body, Model: job.Model,
		})
		if err != nil {
			return nil, err
		}
		return response.Result, nil
	}), nil
}

// warnOfUnservedKinds explains a wait that would otherwise be silent: until ctx ends, it logs
// whenever a kind passed to note comes to have no worker.
func (a *app) warnOfUnservedKinds(ctx context.Context, q *queue.Queue) (note func(messages.Kind), err error) {
	roster, err := q.Watch(ctx)
	if err != nil {
		return nil, err
	}
	watch := func(kind messages.Kind) {
		for wasServed := true; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(2 * queue.HeartbeatInterval):
			}
			served := slices.ContainsFunc(roster.Workers(), func(worker queue.Heartbeat) bool { return worker.Serves(kind) })
			if wasServed && !served {
				a.log.Warn().Str("kind", string(kind)).Msg("no live worker takes this kind of job; waiting for one")
			}
			wasServed = served
		}
	}
	var watched sync.Map
	return func(kind messages.Kind) {
		if _, already := watched.LoadOrStore(kind, true); !already {
			go watch(kind)
		}
	}, nil
}
