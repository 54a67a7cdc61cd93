//go:build clients

package clients

import (
	"bytes"
	"image"
	"image/png"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

func TestTypeSafeSDK(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS("sdk")); err != nil {
		t.Fatal(err)
	}
	succeed(t, "npm", "ci", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund")
	s := startServer(t, []string{"S1Q_GATEWAY_KEYS=secret"})
	output := succeed(t, "node", "TYPESAFE_BASE_URL="+s.URL, "TYPESAFE_API_KEY=secret", "TYPESAFE_DEFAULT_MODEL=",
		"--test-reporter=tap", filepath.Join(folder, "sdk.test.js"))
	if !regexp.MustCompile(`(?m)^# pass 3$`).MatchString(output) {
		t.Error(output)
	}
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

func TestPythonExample(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	const answer = ` (inbox|billing|help|none) \(p = [01]\.\d+\)\n`
	for _, screenshot := range []string{screenshotPath, noise(t)} {
		output := succeed(t, "python3", "NATS_URL="+s.natsURL, harness.Path("docs/examples/agent.py"), screenshot)
		if !regexp.MustCompile("^text:" + answer + "image:" + answer + "$").MatchString(output) {
			t.Errorf("%s:\n%s", screenshot, output)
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
