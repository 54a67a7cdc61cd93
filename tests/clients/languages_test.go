//go:build clients

package clients

import (
	"bytes"
	"encoding/json"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/tests/harness"
)

func succeed(t *testing.T, program string, args ...string) string {
	t.Helper()
	p := harness.StartProgram(t, program, args...)
	if status := p.Wait(); status != 0 {
		t.Fatalf("%s exited with status %d:\n%s", program, status, p.Stdout())
	}
	return p.Stdout()
}

// sdkEnvironment starts a server, and points the SDKs at it.
func sdkEnvironment(t *testing.T) []string {
	s := startServer(t, []string{"S1Q_GATEWAY_KEYS=secret"})
	return []string{
		"TYPESAFE_BASE_URL=" + s.URL, "TYPESAFE_API_KEY=secret", "TYPESAFE_DEFAULT_MODEL=",
		"OPENAI_BASE_URL=" + s.URL + "/v1", "OPENAI_API_KEY=secret",
		"SMALL_PICTURE=" + screenshotPath, "LARGE_PICTURE=" + noise(t),
	}
}

func TestJavaScriptSDKs(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS("sdk")); err != nil {
		t.Fatal(err)
	}
	runLong(t, nil, "npm", "ci", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund")
	output := succeed(t, "node", append(sdkEnvironment(t), "--test-reporter=tap", "--test", filepath.Join(folder, "sdk.test.js"), filepath.Join(folder, "openai.test.js"))...)
	if !regexp.MustCompile(`(?m)^# pass 8$`).MatchString(output) {
		t.Error(output)
	}
}

func TestTypeSafePythonSDK(t *testing.T) {
	t.Parallel()
	runLong(t, sdkEnvironment(t), "python3", "sdk/sdk_test.py")
}

func TestOpenAIPythonSDK(t *testing.T) {
	t.Parallel()
	runLong(t, sdkEnvironment(t), "python3", "sdk/openai_test.py")
}

func TestPydanticAI(t *testing.T) {
	t.Parallel()
	runLong(t, sdkEnvironment(t), "python3", "sdk/pydantic_ai_test.py")
}

func TestOpenAPI(t *testing.T) {
	t.Parallel()
	teams := writeFile(t, "teams.yaml", `teams:
  all: {keys: [all]}
  bulk: {keys: [bulk], priority: bulk}
  none: {keys: [none], models: [absent]}
  slow: {keys: [slow], rate: 0.001}`)
	s := startServer(t, nil, "--gateway-teams", teams, "--record", filepath.Join(t.TempDir(), "traffic.jsonl"))
	runLong(t, []string{"GATEWAY=" + s.URL, "SMALL_PICTURE=" + screenshotPath}, "python3", "sdk/openapi_test.py")
}

// noise returns a PNG file that is too large to travel inside a message.
func noise(t *testing.T) string {
	picture := image.NewNRGBA(image.Rect(0, 0, 320, 320))
	must(rand.NewChaCha8([32]byte{}).Read(picture.Pix))(t)
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil || file.Len() < messages.MaxInlineBytes {
		t.Fatal(file.Len(), err)
	}
	return writeFile(t, "noise.png", file.String())
}

// Some of jevcompat's rules need a gateway with keys, and one needs a gateway without.
func TestJevcompat(t *testing.T) {
	t.Parallel()
	manual := string(must(os.ReadFile(harness.Path("docs/clients.md")))(t))
	for _, key := range []string{"", "secret"} {
		s, path := startServerWith(t, append([]string{"S1Q_GATEWAY_KEYS=" + key}, demoModel...)...), filepath.Join(t.TempDir(), "report.json")
		runLong(t, nil, "jevcompat", "test", s.URL, "--key", key, "--json", path)
		var report struct {
			Results []struct{ ID, Level, Status string }
			Summary struct{ MUST struct{ Passed, Failed int } }
		}
		harness.Check(json.Unmarshal(must(os.ReadFile(path))(t), &report))
		if musts := report.Summary.MUST; musts.Passed != 32 || musts.Failed != 0 {
			t.Errorf("with the key %q: %+v", key, musts)
		}
		for _, rule := range report.Results {
			if rule.Status == "fail" && !strings.Contains(manual, "`"+rule.ID+"`") {
				t.Errorf("docs/clients.md does not list the departure from %s", rule.ID)
			}
		}
	}
}

func TestCommandLineExample(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("nats"); err != nil {
		t.Skip("the nats command line is not on the PATH")
	}
	s := startServer(t, nil)
	output := succeed(t, harness.Path("docs/examples/nats-cli.sh"), "NATS_URL="+s.natsURL, "XDG_CONFIG_HOME="+t.TempDir())
	if must(messages.DecodeResult([]byte(output), messages.JSON))(t).Answer("next") == nil {
		t.Error(output)
	}
}
