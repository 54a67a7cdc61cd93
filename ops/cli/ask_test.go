package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/ops/internal/demo"
	"github.com/s1q/s1q/tests/harness"
)

const links = "- Link Inbox\n- Link Help"

var openHelp = []string{"--question", "Open Help", "--choice", "Click Inbox, Click Help", "--choice", "Abstain"}

func ask(t *testing.T, stdin string, args ...string) (string, error) {
	var out bytes.Buffer
	root := (&app{}).rootCommand()
	root.SetArgs(append([]string{"ask", "--log-level", "error"}, args...))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestAskInThisProcess(t *testing.T) {
	t.Parallel()
	dialog := filepath.Join(t.TempDir(), "dialog.png")
	harness.Check(os.WriteFile(dialog, harness.Must(demo.Sample())[2].Image, 0o600))
	for name, c := range map[string]struct {
		stdin string
		args  []string
		want  string // in the output or the error
	}{
		"a choice":          {"", append(openHelp, "--", links), `> Click Help +█{24} 100.0%\n(?s).* by demo-toy@\w+:text, in this process`},
		"a Windows file":    {"\ufeff- Link Inbox\r\n- Link Help\r\n", append(openHelp, "-"), `> Click Help +█{24} 100.0%`},
		"yes or no":         {"", []string{"Saved", "-q", "Is it saved?"}, `Yes .*%\n.* No .*%`},
		"a score":           {"", []string{"Saved", "--score", "low,high"}, `0 low .*%\n.* 1 high .*%\n  The expected level is [01]\.\d\d`},
		"a picture":         {"", []string{"--image", dialog, "-q", "Answer the dialog", "--choice", "Click Retry,Wait,Click Done"}, `> .*█{24}(?s).*:multimodal`},
		"as JSON":           {"", append(openHelp, "--json", "--", links), `^\{.*"choice":"Click Help".*\}\n$`},
		"a comma, a danger": {"", []string{"x", "--choice", "\"a, b\",c\x1b"}, `a, b .*\n.* c\\x1b `},
		"no question":       {"", []string{"x"}, "say what to ask"},
		"no text":           {"\n", []string{"-", "-q", "Is it?"}, "nothing to ask about"},
		"spaces for commas": {"", []string{"x", "--choice", "a", "b"}, "commas between"},
		"an empty option":   {"", []string{"x", "--choice", "a,,b"}, "none of them empty"},
		"an option twice":   {"", []string{"x", "--choice", "a,b,a"}, `"a"`},
		"a picture as text": {"", []string{dialog, "-q", "Is it?"}, "give it with --image"},
	} {
		got, err := ask(t, c.stdin, append([]string{"--model", "demo", "--device", "cpu"}, c.args...)...)
		if err != nil {
			got = err.Error()
		}
		if !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%s: want %s, got\n%s", name, c.want, got)
		}
	}
}

func TestAskUsesARunningServer(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddress(t)
	// whoAnswers has that address in place of the default one.
	whoAnswers := func(variables ...string) string {
		a := &app{settings: harness.Must(configs.Load(configs.Sources{Environment: variables}))}
		a.settings.NATS, a.settings.Model, a.settings.Device.Kind = configs.URLs(address), demoModel, "cpu"
		_, stop, where, err := a.findAnswerer(t.Context())
		harness.Check(err)
		stop()
		return where
	}
	if where := whoAnswers(); where != "in this process" {
		t.Errorf("without a server it is answered %s", where)
	}
	harness.StartService(t, "serve", "--model", "demo", "--device", "cpu", "--listen", address, "--queue-partitions", "1")
	if where := whoAnswers(); where != "on the server" {
		t.Errorf("with a server it is answered %s", where)
	}
	for variable, want := range map[string]string{
		"S1Q_TEMPERATURE=2": "in this process", "S1Q_CONFIDENCE=margin": "in this process", "S1Q_IMAGE_PIXELS=100000": "in this process",
		"S1Q_LOG_LEVEL=error": "on the server", "S1Q_KEY=secret": "on the server",
	} {
		if where := whoAnswers(variable); where != want {
			t.Errorf("with %s it is answered %s", variable, where)
		}
	}
	if got, err := ask(t, links, append(openHelp, "-", "--nats", address)...); !strings.Contains(got, "> Click Help") || !strings.Contains(got, "on the server") {
		t.Errorf("got %v and\n%s", err, got)
	}
	if got, err := ask(t, links, append(openHelp, "-", "--nats", address, "--model", "another")...); err == nil || !strings.Contains(err.Error(), "another") {
		t.Errorf("a model that the server lacks got %v and\n%s", err, got)
	}
}
