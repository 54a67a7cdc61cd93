//go:build unix

package fleet

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
)

// startTeamsBroker adds the teams billing and research to the shipped files, as those say.
func startTeamsBroker(t *testing.T) (url string) {
	folder, read := t.TempDir(), func(name string) string { return string(must(os.ReadFile(harness.Path("ops/deploy/nats", name)))) }
	const example = `# {user: billing, password: $NATS_BILLING_PASSWORD, permissions: {include "billing.conf"}}`
	users, environment := "", slices.Clone(passwords)
	for _, team := range []string{"billing", "research"} {
		check(os.WriteFile(filepath.Join(folder, team+".conf"), []byte(strings.ReplaceAll(read("team.conf"), "NAME", team)), 0o600))
		users += strings.NewReplacer("# ", "", "billing", team, "BILLING", strings.ToUpper(team)).Replace(example) + "\n"
		environment = append(environment, "NATS_"+strings.ToUpper(team)+"_PASSWORD="+team+"-secret")
	}
	config := filepath.Join(folder, "permissions.conf")
	check(os.WriteFile(config, []byte(strings.Replace(read("permissions.conf"), example, users, 1)), 0o600))
	return harness.StartBroker(t, append(environment, "--broker-config", config)...).URL
}

// refused reports whether the broker forbids a request, and otherwise returns the reply.
func (f *fleet) refused(subject, body string) (reply []byte, refused bool) {
	err := f.UntilRefused(f.t.Context(), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, harness.Patience)
		defer cancel()
		message, err := f.Conn.RequestWithContext(ctx, subject, []byte(body))
		if err == nil {
			reply = message.Data
		}
		return err
	})
	return reply, errors.Is(err, nats.ErrPermissionViolation)
}

func TestTheShippedRightsKeepTeamsApart(t *testing.T) {
	t.Parallel()
	url := startTeamsBroker(t)
	w := harness.StartWorker(t, as("worker", url), "gpu-a", few...)
	operator := joinFleet(t, as("operator", url))
	gateway := joinFleet(t, as("gateway", url), nats.CustomInboxPrefix(queue.GatewayInbox))
	agents := map[string]*fleet{"": joinFleet(t, as("agent", url))}
	for _, team := range []string{"billing", "research"} {
		agents[team] = joinFleet(t, as(team, url), client.AsTeam(team))
	}

	// Each listens to all that it can.
	heard := map[string]chan *nats.Msg{}
	for team, agent := range agents {
		heard[team] = make(chan *nats.Msg, 10_000)
		for _, subject := range []string{
			">", "s1q.>", "s1q.job.>", "s1q.queued.>", "s1q.result.>", "s1q.result.*.>", "s1q.result.*.*.*", "s1q.result.billing.*.*", "s1q.result.research.*.*",
			"s1q.team.>", "s1q.stored.>", "$O.>", "_INBOX.>", "*.worker.>", "_INBOX_S1Q.worker.>", "_INBOX_S1Q.gateway.>", "_INBOX_S1Q.>", "_INBOX_S1Q.team.*.>", "_INBOX_S1Q.team.billing.>",
		} {
			must(agent.Conn.ChanSubscribe(subject, heard[team]))
		}
		check(agent.Conn.Flush())
	}
	// All use the same names. The question's key is in the job and in its result.
	secret := func(team string) string { return "of-" + team + "-alone" }
	for team, agent := range agents {
		job := standin.Job("a page")
		job.Questions[0].Key = secret(team)
		for i, padding := range []int{0, 300 << 10} {
			request := client.Request{Episode: "e", ID: "s", Priority: queue.Priorities[i], Body: append(must(job.Encode(messages.JSON)), strings.Repeat(" ", padding)...)}
			wantText(t, string(must(agent.client.Send(t.Context(), request)).Body), secret(team))
			if request.Team, request.ID = team, "by-gateway"; team != "" {
				wantText(t, string(must(gateway.client.Send(t.Context(), request)).Body), secret(team))
			}
		}
	}
	check(harness.Connect(t, as("worker", url)).Receiver().StoreDeadLetter(t.Context(), "job", queue.DeadLetter{Team: "billing", Data: []byte(secret("billing"))}))
	wantText(t, operator.run(0, "dead", "show", "1"), secret("billing"), "TEAM")
	operator.run(0, "pause")
	submitted := map[string]*harness.Process{}
	for team, agent := range agents {
		job := standin.Job(secret(team))
		job.Episode = "waits"
		path := filepath.Join(t.TempDir(), "job.json")
		check(os.WriteFile(path, append(must(job.Encode(messages.JSON)), strings.Repeat(" ", 300<<10)...), 0o600))
		submitted[team] = harness.Start(t, "S1Q_TEAM="+team, "submit", "--nats", agent.url, path)
	}
	operator.awaitDepth(len(agents))

	for team, agent := range agents {
		const get = "$JS.API.DIRECT.GET."
		reads := map[string]string{
			get + "S1Q_RESULTS.s1q.stored.*.>": "", get + "S1Q_RESULTS.s1q.>": "", get + "S1Q_RESULTS.s1q.team.*.e.s": "", get + "S1Q_RESULTS": `{"seq":1}`,
			get + "OBJ_S1Q_BODIES_BULK.$O.S1Q_BODIES_BULK.C.>": "", get + "OBJ_S1Q_BODIES_BULK": `{"seq":1}`, "$JS.API.STREAM.MSG.GET.S1Q_TEXT_BULK": `{"seq":1}`,
		}
		for other := range agents {
			theirs := agent.For(other)
			if stored, refused := agent.refused(get+"S1Q_RESULTS."+theirs.StoredSubject("e", "s"), ""); refused != (other != team) || !refused && !strings.Contains(string(stored), secret(team)) {
				t.Errorf("%q fetches the result of %q: refused is %t, with %s", team, other, refused, stored)
			}
			if other == team {
				continue
			}
			suffix := strings.TrimPrefix(theirs.JobSubject(messages.Text, "e", "s"), "s1q.job.text.e.s")
			for _, subject := range []string{
				"s1q.job.text.e.s" + suffix, "s1q.bulk.image.e.s" + suffix, "s1q.cancel.waits" + suffix, "s1q.cancel.waits.s" + suffix,
				theirs.StoredSubject("e", "s"), theirs.ResultSubject("e", "s"), theirs.ChunkSubject("n"), theirs.DescriptionSubject("n"), "s1q.model.share.billing",
			} {
				if _, refused := agent.refused(subject, ""); !refused {
					t.Errorf("%q may publish to %s", team, subject)
				}
			}
		}
		for subject, request := range reads {
			if reply, refused := agent.refused(subject, request); !refused && !strings.Contains(string(reply), secret(team)) {
				t.Errorf("%q reads %s, and gets %.200s", team, subject, reply)
			}
		}
	}

	agents["billing"].run(0, "cancel", "--team", "billing", "waits")
	operator.run(0, "cancel", "--team", "research", "another")
	operator.run(0, "resume")
	for team, submit := range submitted {
		if submit.Wait(); strings.Contains(submit.Stdout(), `"answers"`) == (team == "billing") {
			t.Errorf("after billing's cancel, %q got %s", team, submit.Stdout())
		}
	}
	for team, agent := range agents {
		check(agent.Conn.Flush())
		own := 0
		for len(heard[team]) > 0 {
			message := <-heard[team]
			for other := range agents {
				if count := strings.Count(string(message.Data), secret(other)); other == team {
					own += count
				} else if count > 0 {
					t.Errorf("%q has heard of %q, on %s", team, other, message.Subject)
				}
			}
			if strings.HasPrefix(message.Reply, "$JS.ACK.S1Q_TEXT") || strings.HasPrefix(message.Subject, queue.WorkerInbox) {
				t.Errorf("%q reads a worker's inbox, on %s", team, message.Subject)
			}
		}
		if own == 0 {
			t.Errorf("%q has not heard its own results", team)
		}
	}
	check(must(gateway.WatchFleet(t.Context())).SetShares(t.Context(), map[string]float64{"billing": 3}))
	if strings.Contains(w.Stderr(), "Violation") {
		t.Error("the worker lacks a permission")
	}
}

func TestATeamsUserWhoNamesNoTeamIsToldTo(t *testing.T) {
	t.Parallel()
	url, job := as("billing", startTeamsBroker(t)), harness.Path("docs/examples/job.json")
	for _, args := range [][]string{{"submit", job}, {"submit", "--team", "research", job}, {"cancel", "order-7"}} {
		p := harness.Run(t, append(args, "--nats", url)...)
		if p.Wait() == 0 {
			t.Errorf("s1q %q succeeded", args)
		}
		wantText(t, p.Stderr(), "does not let this user get replies", "--team")
	}
}
