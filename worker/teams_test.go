package worker_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// team is the same rig as a team has it.
func (r *rig) team(name string) *rig { return &rig{r.For(name), r.t, r.url} }

// "team" is a name like any other, for a team, an episode or an id.
var teams = []string{"", "red", "team"}

func TestTeamsWithTheSameEpisodeAndIDHaveTheirOwnResults(t *testing.T) {
	r := newRig(t, queue.Settings{})
	w := r.startWorker(worker.Options{})
	for _, names := range [][2]string{{"e", "s"}, {"team", "red"}, {"red", "team"}} {
		for _, team := range teams {
			r.team(team).ask(names[0], names[1], body("a page of "+team))
		}
		for _, team := range teams {
			if got := r.team(team).stored(names[0], names[1]).Meta; got.RequestSHA256 != messages.Digest(body("a page of "+team)) || got.Episode != names[0] || got.ID != names[1] {
				t.Errorf("%q has %+v under %s", team, got, names)
			}
		}
	}
	for _, request := range w.decided() {
		if request.Job.State.Text() != "a page of "+request.Team {
			t.Errorf("the engine got %q as a job of %q", request.Job.State.Text(), request.Team)
		}
	}

	// Using an id again removes only the team's own result.
	check(r.Operator().Pause(t.Context(), messages.Text, queue.Forever))
	r.team("red").publish("e", "s", body("later"))
	r.awaitCount(r.ResultStream(), 8)
	r.stored("e", "s")
	r.team("team").stored("e", "s")
}

func TestACancelTakesOnlyItsTeamsJobs(t *testing.T) {
	for _, cancelling := range teams {
		t.Run(cancelling, func(t *testing.T) {
			r := newRig(t, queue.Settings{})
			for _, team := range teams {
				r.team(team).publish("e", "s", body("a page"))
				r.team(team).bulk().publish("team", "red", body("a page"))
			}
			check(r.For(cancelling).Sender().CancelEpisode(t.Context(), "e"))
			check(r.For(cancelling).Sender().CancelJob("team", "red"))
			r.awaitCount(r.CancelStream(), 2)
			r.startWorker(worker.Options{})
			for _, team := range teams {
				if a, b := r.team(team).awaitResult("e", "s"), r.team(team).awaitResult("team", "red"); cancelled(a) != (team == cancelling) || cancelled(b) != cancelled(a) {
					t.Errorf("%q got %v and %v", team, a.Error, b.Error)
				}
			}
		})
	}
}

func TestTheNameDefaultMeansTheDefaultTeam(t *testing.T) {
	r := newRig(t, queue.Settings{})
	must(r.JetStream.Publish(t.Context(), "s1q.model.share.default", []byte("3")))
	named := must(client.New(harness.Connect(t, r.url, client.AsTeam("default")).Conn, client.Options{}))
	r.publish("withdrawn", "s", body("a page"))
	check(named.Episode("withdrawn").Cancel(t.Context()))
	w := r.startWorker(worker.Options{})
	if result := r.awaitResult("withdrawn", "s"); !cancelled(result) {
		t.Errorf("the cancel missed the default team's job, which got %+v", result)
	}

	must(named.Send(t.Context(), client.Request{Team: "default", Episode: "e", ID: "s", Body: body("a page")}))
	r.awaitResult("e", "s")
	if request := w.decided()[0]; request.Team != "" || request.Share != 3 {
		t.Errorf("the engine got a job of %q, with the share %v", request.Team, request.Share)
	}
	if got := r.team("default").ask("e", "s", body("a page")).Error; !strings.Contains(fmt.Sprint(got), "leave .team.default out") {
		t.Errorf("a subject that names the default team got %v", got)
	}
}

func TestABodyAndAnInboxBelongToOneTeam(t *testing.T) {
	r := newRig(t, queue.Settings{})
	check(r.Operator().Pause(t.Context(), messages.Image, queue.Forever))
	r.startWorker(worker.Options{})
	jobs := must(client.New(harness.Connect(t, r.url, client.AsTeam("red")).Conn, client.Options{}))
	answered := make(chan error)
	go func() {
		job := standin.Job("")
		job.State, job.Image = messages.Value{}, append([]byte("\x89PNG\r\n\x1a\n"), make([]byte, 300<<10)...)
		_, err := jobs.Decide(t.Context(), job)
		answered <- err
	}()
	r.awaitCount("S1Q_IMAGE", 1)
	reds := must(r.LastMessage(t.Context(), "S1Q_IMAGE", ">")).Header
	for _, other := range []*rig{r, r.team("blue")} {
		for header, want := range map[string]string{messages.HeaderObject: "there is no object", messages.HeaderReply: "another team"} {
			if got := other.ask("e", "s", body("a page"), header, reds.Get(header)).Error; !strings.Contains(fmt.Sprint(got), want) {
				t.Errorf("%q used the %s of red, and got %v", other.Team, header, got)
			}
		}
	}
	if got := r.team("red").ask("e", "s", body("a page"), messages.HeaderReply, "s1q.reply.me").Error; !strings.Contains(fmt.Sprint(got), "another team") {
		t.Errorf("a reply to the default team's subject got %v", got)
	}
	must(r.JetStream.Publish(t.Context(), r.For("red").ChunkSubject("unfinished"), []byte("half")))
	if reclaimed := must(r.Receiver().NewReclaimer().Reclaim(t.Context(), 0)); reclaimed != 1 {
		t.Errorf("%d bodies were reclaimed, want the unfinished one", reclaimed)
	}
	check(r.Operator().Pause(t.Context(), messages.Image, time.Time{}))
	check(<-answered)
	r.awaitCount(r.BodyStream(), 0)
	if _, err := client.New(must(nats.Connect(r.url, client.AsTeam("a.b"))), client.Options{}); !errors.Is(err, messages.CodeInvalid) {
		t.Errorf("a team with a dot in its name gets %v", err)
	}
}

func TestOneTeamsBacklogNeitherDelaysNorRefusesAnothers(t *testing.T) {
	for name, c := range map[string]struct {
		flooding, lone string
		workers        int
	}{"two named teams": {"red", "blue", 1}, "the default team floods": {"", "blue", 2}, "the default team is alone": {"red", "", 1}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, queue.Settings{MaxJobs: 400})
			var workers []*running
			for range c.workers {
				workers = append(workers, r.startWorker(worker.Options{}))
			}
			flooding, lone := r.team(c.flooding), r.team(c.lone)
			// The backlog is there before the other team is known, and none of its jobs ever ends.
			flooding.flood(390, "hold")
			lone.wantModel("", "stand-in")
			refusals := r.subscribe(flooding.ResultSubject("more", "*"))
			for i := range 300 {
				flooding.publish("more", fmt.Sprint(i), body("hold"))
			}
			if refusal, _ := r.next(refusals); !queue.IsTeamFull(refusal.Error) {
				t.Errorf("the flood got %v", refusal.Error)
			}
			lone.wantModel("", "stand-in")

			// The other team has room for a backlog too.
			for i := range 70 {
				lone.publish(fmt.Sprint("own-", i), "s", body("hold"))
			}
			for _, w := range workers {
				w.engine.Release()
			}
			r.awaitEmptyQueue()
			for i := range 70 {
				if got := lone.stored(fmt.Sprint("own-", i), "s"); got.Error != nil {
					t.Fatalf("its job %d got %v", i, got.Error)
				}
			}
		})
	}
}

func TestABacklogFromBeforeTheFirstWorkerDelaysNoOtherTeam(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.flood(400, "hold")
	r.startWorker(worker.Options{})
	r.team("blue").wantModel("", "stand-in")
}

func TestAFleetOfOneNamedTeamForwardsNothing(t *testing.T) {
	r := newRig(t, queue.Settings{}).team("red")
	w := r.startWorker(worker.Options{})
	r.flood(200, "hold")
	w.awaitDecided(t, 2*standin.BatchJobs)
	w.engine.Release()
	if r.awaitEmptyQueue(); r.routed() != 0 {
		t.Errorf("%d jobs were forwarded", r.routed())
	}
}

func TestTheEngineGetsEachTeamsShareFromTheBrokersRecord(t *testing.T) {
	r := newRig(t, queue.Settings{})
	fleet, want := must(r.WatchFleet(t.Context())), map[string]float64{"": 1, "red": 3, "blue": 0.5}
	check(fleet.SetShares(t.Context(), map[string]float64{"red": 3, "blue": 0.5, "green": 0}))
	w := r.startWorker(worker.Options{})
	for team := range want {
		r.team(team).ask("e", "s", body("a page"), "S1q-Share", "100")
	}
	for _, request := range w.decided() {
		if request.Share != want[request.Team] {
			t.Errorf("%q has the share %v", request.Team, request.Share)
		}
	}
}

func TestATeamsJobsAreParkedAndRetriedAsItsOwn(t *testing.T) {
	r := newRig(t, queue.Settings{})
	red := r.team("red")
	r.startWorker(worker.Options{}, "house@1")
	r.startWorker(worker.Options{}, "canary@1").leave()
	red.publish("waits", "s", bodyFor("canary", "a page"))
	red.publish("cancelled", "s", bodyFor("canary", "a page"))
	r.awaitMailboxes(2)
	check(red.Sender().CancelEpisode(t.Context(), "cancelled"))
	check(r.Receiver().StoreDeadLetter(t.Context(), "job", queue.DeadLetter{Kind: messages.Text, Team: "red", Episode: "dead", ID: "s", Data: body("a page")}))
	check(r.Operator().Retry(t.Context(), must(r.Operator().DeadLetter(t.Context(), 1))))
	if !cancelled(red.awaitResult("cancelled", "s")) || red.awaitResult("dead", "s").Error != nil {
		t.Error("a job did not get its result")
	}
	r.startWorker(worker.Options{}, "canary@1")
	if got := red.awaitResult("waits", "s"); got.Model != "canary@1:text" {
		t.Errorf("got %+v", got)
	}
}

func TestATeamsJobWithABadNameLeavesTheQueue(t *testing.T) {
	r := newRig(t, queue.Settings{})
	r.startWorker(worker.Options{})
	for _, subject := range []string{"*.s.team.red", "e.*.team.red", "1.*.team.red", "1.>.team.red", ">.s.team.red", "e.s.team.*"} {
		must(r.JetStream.Publish(t.Context(), "s1q.job.text."+subject, body("a page")))
	}
	if got := r.team("caf\u00e9").ask("e", "s", body("a page")).Error; !errors.Is(got, messages.CodeInvalid) {
		t.Errorf("got %v", got)
	}
	if r.awaitEmptyQueue(); must(r.DeadCount(t.Context())) != 6 {
		t.Error("they are not all among the dead letters")
	}
}
