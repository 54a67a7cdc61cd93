//go:build linux && faults

package fleet

import (
	"cmp"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/s1q/s1q/messages/client"
	"github.com/s1q/s1q/tests/harness"
)

// S1Q_TEST_FAULT sets how long the longer fault lasts at least, such as 5m.
func TestAWriteErrorOnTheBrokersDiskIsSeenAndSurvived(t *testing.T) {
	for name, watched := range map[string]bool{"for 3 s": false, "until all have seen it": true} {
		t.Run(name, func(t *testing.T) {
			f, model := newFleet(t), lightModel(t)
			w := harness.StartWorker(t, f.url, "gpu-a", model...)
			harness.StartWorker(t, f.url, "gpu-b", model...)
			gateway := harness.StartService(t, "gateway", "--nats", f.url)
			quiet := f.runQuietly()
			f.client, f.patience = must(client.New(f.Conn, client.Options{RetryFor: time.Hour})), time.Hour
			l := f.startLoad(64, 0, variedStep)
			l.await(300)

			mend, broken, length := f.broker.BreakDisk(), time.Now(), 3*time.Second
			if watched {
				harness.Eventually(t, "the worker and the gateway to be unready", func() bool { return !w.Ready() && !gateway.Ready() })
				t.Logf("unready %s after the fault began", time.Since(broken))
				f.wantSickness(w, gateway, model)
				length = must(time.ParseDuration(cmp.Or(os.Getenv("S1Q_TEST_FAULT"), "0")))
			}
			time.Sleep(length - time.Since(broken))
			mend()
			mended := time.Now()
			l.await(300)
			harness.Eventually(t, "the worker and the gateway to be ready", func() bool { return w.Ready() && gateway.Ready() })
			t.Logf("ready, with 300 more jobs answered, %s after a fault of %s", time.Since(mended), mended.Sub(broken))
			quiet.finish(t, l)
		})
	}
}

func (f *fleet) wantSickness(w, gateway *harness.Service, model []string) {
	const cause = "the broker does not store"
	for url, want := range map[string]string{w.URL + "/readyz": cause, gateway.URL + "/readyz": cause, w.URL + "/metrics": "s1q_broker_sick 1"} {
		_, page := harness.Get(f.t, url)
		wantText(f.t, page, want)
	}
	status, reply := harness.Request(f.t, http.MethodPost, gateway.URL+"/v1/systemone", nil, []byte(`{"state": "s", "questions": {"q": {"type": "noul"}}}`))
	if wantText(f.t, reply, cause); status != http.StatusServiceUnavailable {
		f.t.Errorf("a request got %d", status)
	}
	wantText(f.t, f.run(0, "status"), cause, "unready")
	wantText(f.t, f.run(1, append([]string{"doctor"}, model...)...), cause)
}
