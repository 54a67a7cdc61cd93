package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
	"github.com/s1q/s1q/ops/internal/remote"
)

// answerer is where the jobs of a run go.
type answerer struct {
	answer answerFunc
	stop   func()
	// cancelled says whether s1q cancel has been given a name. It is nil for a model in this process.
	cancelled func(ctx context.Context, name string) (bool, error)
}

func addURLFlag(command *cobra.Command) {
	command.Flags().String("url", "", "a gateway's `address`, to use in place of the broker; its key goes in the variable S1Q_KEY")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if unknown, is := errors.AsType[*pflag.NotExistError](err); is && strings.HasSuffix(unknown.GetSpecifiedName(), "key") {
			return fmt.Errorf("%w; put the key in the variable S1Q_KEY, where other users of this machine cannot see it", err)
		}
		return err
	})
}

// gatewayAtURL returns nil if the command was given no --url.
func (a *app) gatewayAtURL(command *cobra.Command) (*remote.Gateway, error) {
	flag := command.Flags().Lookup("url")
	if !flag.Changed {
		return nil, nil
	}
	gateway, err := remote.New(remote.Options{URL: flag.Value.String(), Key: string(a.settings.Key), ModelWait: 2 * longWait, Log: a.log})
	if err != nil {
		return nil, wrongCall("--url: %w", err)
	}
	return gateway, nil
}

// answerInFleet goes through the gateway at --url, or else the broker. The priority is for jobs that name none.
func (a *app) answerInFleet(ctx context.Context, command *cobra.Command, priority messages.Priority) (answerer, error) {
	gateway, err := a.gatewayAtURL(command)
	if err != nil {
		return answerer{}, err
	} else if gateway == nil {
		return a.answerThroughQueue(ctx, priority)
	}
	answer := a.notingLongWaits(func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		result, err := gateway.Send(ctx, remote.Request{Body: job.Body, Encoding: job.Encoding, Priority: cmp.Or(job.Priority, priority), Model: job.Model, Kind: job.Kind()})
		if err == nil && result.Meta.Worker == "" { // the gateway's own refusals name no job
			result.Meta.Episode, result.Meta.ID = job.Episode, job.ID
		}
		return result, err
	})
	return answerer{answer, gateway.Close, gateway.Cancelled}, gateway.Check(ctx)
}

const longWait = 5 * time.Second

func (a *app) notingLongWaits(answer answerFunc) answerFunc {
	warn := sync.OnceFunc(func() {
		a.log.Warn().Msgf("a job has waited for %s; s1q status shows whether the queue is paused or busy, or its model has no worker", longWait)
	})
	return func(ctx context.Context, job jobfile.Decoded) (*messages.Result, error) {
		defer time.AfterFunc(longWait, warn).Stop()
		return answer(ctx, job)
	}
}

var errRunCancelled = errors.New("cancelled with s1q cancel")

// watchForCancel gives a name to a run that lasts, and ends the run once s1q cancel is given that name.
// The run's own episodes cannot serve: there may be one for each job.
func (a *app) watchForCancel(ctx context.Context, cancelled func(context.Context, string) (bool, error), end context.CancelCauseFunc) {
	name := "run-" + strings.ToLower(rand.Text()[:12])
	announce := sync.OnceFunc(func() {
		a.log.Info().Str("run", name).Msgf("to stop this run from elsewhere: s1q cancel %s", name)
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		announce()
		// Any other error is an outage, which the jobs wait out too.
		if is, err := cancelled(ctx, name); is {
			end(errRunCancelled)
		} else if errors.Is(err, nats.ErrPermissionViolation) {
			a.log.Warn().Err(err).Msg("s1q cancel cannot reach this run")
			return
		}
	}
}
