package cli

import (
	"encoding/base64"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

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
