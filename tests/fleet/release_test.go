//go:build unix && faults

package fleet

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

const firstRelease = "d85148d"

var buildRelease = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(must(os.UserCacheDir()), "s1q", "release-"+firstRelease)
	build := exec.Command("sh", "-c", `[ -x "$2/s1q" ] || { mkdir -p "$2" && git archive "$1" | tar -x -C "$2" && cd "$2" && go build -buildvcs=false -o s1q .; }`,
		"sh", firstRelease, folder)
	build.Dir, build.Stderr = harness.Path(), os.Stderr
	return filepath.Join(folder, "s1q"), build.Run()
})

// startRelease runs the first release's own binary.
func startRelease(t *testing.T, args ...string) *harness.Process {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("this copy lacks the first release's commit")
	}
	return harness.StartProgram(t, must(buildRelease()), args...)
}

func (f *fleet) startReleasedWorker(t *testing.T, name string) *harness.Process {
	w := startRelease(t, slices.Concat([]string{"worker", "--nats", f.url, "--name", name, "--threads", "1", "--http", harness.FreeAddress(t)}, harness.TinyModel())...)
	w.WaitLog("ready for jobs")
	return w
}

func stopCleanly(t *testing.T, p *harness.Process) {
	t.Helper()
	if p.Signal(syscall.SIGTERM); p.Wait() != 0 {
		t.Fatalf("a process exited with %d", p.Wait())
	}
}

func TestAStoreOfTheFirstReleaseOpensAndDrains(t *testing.T) {
	broker := []string{"broker", "--listen", harness.FreeAddress(t), "--store", t.TempDir()}
	old := startRelease(t, broker...)
	old.WaitLog("the broker is ready")
	f := joinFleet(t, "nats://"+broker[2])
	submit := startRelease(t, "submit", "--nats", f.url, harness.Path("docs/examples/job.json"), harness.Path("docs/examples/job.json"))
	f.awaitDepth(2)
	stopCleanly(t, old)

	harness.Start(t, broker...).WaitLog("the broker is ready")
	harness.StartWorker(t, f.url, "new")
	if submit.Wait() != 0 || strings.Count(submit.Stdout(), `"worker":"new"`) != 2 {
		t.Errorf("the released client exited with %d after:\n%s", submit.Wait(), submit.Stdout())
	}
}

func TestAFleetIsUpgradedOneWorkerAtATime(t *testing.T) {
	address := harness.FreeAddress(t)
	startRelease(t, "broker", "--listen", address, "--store", t.TempDir()).WaitLog("the broker is ready")
	f := joinFleet(t, "nats://"+address)
	old := []*harness.Process{f.startReleasedWorker(t, "old-a"), f.startReleasedWorker(t, "old-b")}
	quiet := f.runQuietly()
	l := f.startLoad(32, 0, variedStep)
	for i, w := range old {
		l.await(300)
		harness.StartWorker(t, f.url, "new-"+string(rune('a'+i)))
		l.await(300)
		if i == 0 { // a released worker can still join, and the new one takes the bulk jobs alone
			stopCleanly(t, f.startReleasedWorker(t, "old-c"))
			job := variedStep(1, 0)
			if got := joinFleet(t, f.url).decide("e", job).answered(t); job.Priority != messages.Bulk || got.Meta.Worker != "new-a" {
				t.Errorf("a %s job got %+v", job.Priority, got.Meta)
			}
		}
		stopCleanly(t, w)
	}
	l.await(300)
	if quiet.finish(t, l); redelivered(slices.Concat(l.episodes...)) > 0 {
		t.Error("jobs were redelivered")
	}
	if released := startRelease(t, "status", "--nats", f.url); released.Wait() != 0 || !strings.Contains(released.Stdout(), "new-b") {
		t.Errorf("the released status shows:\n%s", released.Stdout())
	}
}
