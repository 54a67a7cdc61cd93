package cli

import (
	"encoding/base64"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

func TestARecordingIsReadByEvalAndReplay(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "traffic.jsonl")
	s := harness.StartService(t, append([]string{"serve", "--listen", "0", "--queue-partitions", "1", "--record", trace}, harness.TinyModel()...)...)
	picture := base64.StdEncoding.EncodeToString([]byte(contentOf(t, harness.Path("tests/testdata/screens/checkout-333x777.png"))))
	for body, want := range map[string]int{
		"{\"model\": \"jev-latest\",\n\"state\": {\"z\": 2.0, \"a\": \"<\\u2028é\"}, \"questions\": {\"q\": {\"type\": \"score\", \"criteria\": [\"a\", {\"b\": 1}]}}}": http.StatusOK,
		`{"state":{"image":"data:image/png;base64,` + picture + `"},"questions":{"q":{"type":"noul"}}}`:                                                                 http.StatusOK,
		`{"state":"s","images":["` + picture + `"],"questions":{"q":{"type":"noul"}}}`:                                                                                  http.StatusOK,
		// The gateway opens no file, and leaves no path in the recording for eval to open.
		`{"state":{"image":"` + harness.Path("tests/testdata/screens/checkout-333x777.png") + `"},"questions":{"q":{"type":"noul"}}}`: http.StatusUnprocessableEntity,
	} {
		if status := postJob(t, s.URL, body, "X-Episode-Id", "run-7", "Authorization", "Bearer hidden"); status != want {
			t.Fatalf("%.80s: got status %d, want %d", body, status, want)
		}
	}
	stopAll(t, s)
	if text := contentOf(t, trace); !strings.Contains(text, `"group":"run-7","step":2`) || strings.Contains(text, "hidden") {
		t.Errorf("got the recording %.2000s", text)
	}
	if c := runEvalCommand(t, 0, append([]string{trace, "--baseline", trace}, harness.TinyModel()...)...).Comparison; c.Questions != 3 || c.Identical != 3 {
		t.Errorf("the same model differs from its recording: %+v", c)
	}
	if replay := harness.Run(t, append([]string{"replay", "--json", "--via", "engine", trace}, harness.TinyModel()...)...); replay.Wait() != 0 || !strings.Contains(replay.Stdout(), `"jobs":3`) {
		t.Errorf("replay gave status %d and %s", replay.Wait(), replay.Stdout())
	}
}

// The release at 4f11982 wrote these files, with the toy. Never rewrite them. It answered some
// requests that are refused today, and its digests cover a row's id and a question's label.
func TestTheFirstReleasesRecordingAndResultsStillOpen(t *testing.T) {
	stored := func(name string) string {
		return harness.Path("ops/internal/recording/testdata/4f11982-" + name + ".jsonl")
	}
	traffic := stored("traffic")
	if got := runEvalCommand(t, 0, traffic, "--results", traffic, "--baseline", traffic); got.Jobs != 7 || got.Comparison.Identical != 7 {
		t.Errorf("the recording gave %+v and %+v", got.Run, got.Comparison)
	}
	replay := harness.Run(t, "replay", "--json", "--via", "engine", "--model", "demo", "--device", "cpu", traffic)
	if replay.Wait() != 0 || !strings.Contains(replay.Stdout(), `"jobs":5`) || !strings.Contains(replay.Stderr(), `"requests":2`) {
		t.Errorf("replay gave status %d and %s", replay.Wait(), replay.Stdout())
	}
	if got := runEvalCommand(t, 0, stored("rows"), "--results", stored("results")); got.Overall().Right != 4 {
		t.Errorf("the results gave %+v", got.Overall())
	}
	results := saveIn(t, t.TempDir(), "results", contentOf(t, stored("results")))
	resumed := harness.Run(t, "decide", "--model", "demo", "--device", "cpu", "--resume", "--output", results, stored("rows"))
	if resumed.Wait() != 0 || contentOf(t, results) != contentOf(t, stored("results")) {
		t.Errorf("resuming gave status %d", resumed.Wait())
	}
}

func TestFeedbackMakesARecordingLabelledRows(t *testing.T) {
	folder := t.TempDir()
	trace := filepath.Join(folder, "traffic.jsonl")
	s := harness.StartService(t, "S1Q_GATEWAY_KEYS=ours,theirs", "serve", "--model", "demo", "--device", "cpu", "--listen", "0", "--queue-partitions", "1",
		"--record", trace, "--record-bytes", "1KiB")
	post := func(key, path, body string) (status int, reply []byte) {
		request := harness.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+path, strings.NewReader(body)))
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(request)
		harness.Check(err)
		defer response.Body.Close()
		return response.StatusCode, harness.Must(io.ReadAll(response.Body))
	}
	for _, label := range []string{`"help"`, `"inbox"`, "null"} {
		_, reply := post("ours", "/v1/systemone", `{"state":"- Link Inbox\n- Link Help","questions":{"next":{"type":"choice","instructions":"Open Help","criteria":{"inbox":"Click Inbox","help":"Click Help"}}}}`)
		feedback := `{"id":"` + harness.Must(messages.DecodeResult(reply, messages.JSON)).Meta.ID + `","expected":{"next":` + label + "}}"
		for key, want := range map[string]int{"ours": http.StatusOK, "theirs": http.StatusNotFound} {
			if status, reply := post(key, "/v1/feedback", feedback); status != want {
				t.Errorf("%s got %d %s", key, status, reply)
			}
		}
	}
	s.Kill() // feedback is in the file before its reply
	all := harness.Must(filepath.Glob(filepath.Join(folder, "*")))
	for _, files := range [][]string{{trace}, all} {
		got := runEvalCommand(t, 0, append(files, "--results", trace, "--min-accuracy", "0.5")...)
		if len(all) < 3 || got.Jobs != 3 || got.Overall().Questions != 2 || got.Overall().Right != 1 {
			t.Errorf("%v gave %+v", files, got.Run)
		}
	}
}
