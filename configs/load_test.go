package configs

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s1q.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, from Sources) *Settings {
	t.Helper()
	settings, err := Load(from)
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func TestFlagsOverrideVariablesWhichOverrideTheFile(t *testing.T) {
	s := mustLoad(t, Sources{
		File:        saved(t, "name: file\nmodel: file\nadapter: file\nworker:\n  drain_timeout: 5s\n"),
		Environment: []string{"S1Q_NAME=variable", "S1Q_MODEL=variable", "S1Q_ADAPTER=", "S1Q_CUDA_GRAPHS=off"},
		Flags:       map[string]string{"name": "flag"},
	})
	got := []any{s.Name, s.Model, s.Adapter, s.Worker.DrainTimeout, s.CUDA.Graphs, s.Given("model"), s.Given("device")}
	if want := []any{"flag", "variable", "file", 5 * time.Second, false, true, false}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestValues(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{"cache_bytes", "4GiB", "4GiB"},
		{"cache_bytes", "1.5 gib", "1536MiB"},
		{"cache_bytes", "1MB", "1000000"},
		{"cache_bytes", "0", "0"},
		{"cache_bytes", "Auto", "auto"},
		{"device", "CUDA:1", "cuda:1"},
		{"http", ":9000", "127.0.0.1:9000"},
		{"http", "9000", "127.0.0.1:9000"},
		{"http", "[::]:0", "[::]:0"},
		{"kinds", "Text, image", "text,image"},
		{"batch_tokens", "0128", "128"},
		{"worker.drain_timeout", "1m 30s", "1m30s"},
	} {
		setting, _ := mustLoad(t, Sources{Flags: map[string]string{c.key: c.text}}).Lookup(c.key)
		if got := setting.String(); got != c.want {
			t.Errorf("%s %q reads as %q, want %q", c.key, c.text, got, c.want)
		}
	}
}

func TestMistakesInTheFileNameTheirLineAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"\ncache_byte: 1GiB":                     `:2: "cache_byte" is not a setting; did you mean cache_bytes?`,
		"cache-bytes: 1GiB":                      "did you mean cache_bytes?",
		"cuda:\n  grahps: false":                 `:2: "cuda.grahps" is not a setting; did you mean cuda.graphs?`,
		"limit:\n  pixels: 5":                    "did you mean limits.pixels?",
		"drain_timeout: 5s":                      "did you mean worker.drain_timeout?",
		"colour: red":                            "docs/settings.md lists them all",
		"cache_bytes: 1,5GiB":                    `:1: cache_bytes is "1,5GiB": want a size`,
		"cache_bytes: -1":                        "want a size",
		"cache_bytes: 9EiB":                      "want a size",
		"worker:\n  drain_timeout: 30":           "want a duration such as",
		"worker:\n  drain_timeout: 0s":           "want at least 1ms",
		"threads: -1":                            "want at least 0",
		"device: gpu":                            "want auto, cpu, cuda or cuda:N",
		"device: cpu:1":                          "want auto, cpu, cuda or cuda:N",
		"kinds: [text, video]":                   "want one of text, image",
		"http: localhost":                        "want an address",
		"model: [a, b]":                          "want a plain string",
		"model: ''":                              "model is empty",
		"model: a\nmodel: b":                     ":2: model is set twice",
		"cuda: true":                             `want lines of the form "cuda.KEY: VALUE"`,
		"model = demo":                           `want lines of the form "KEY: VALUE"`,
		"log:\n\tlevel: debug":                   "is not valid yaml: line 2",
		"log:\n\tformat: json":                   "indent with spaces",
		"name: a\nmodel:\u00a0demo\ndevice: cpu": "no-break spaces",
		"device:":                                ":1: device has no value",
		"nats_certificate: c.pem":                "give both or neither",
		"model: a\n---\nmodle: b":                `:3: "modle" is not a setting; did you mean model?`,
		"modle: a\ncuda:\n  graphs: perhaps":     "want true or false",
	} {
		if _, err := Load(Sources{File: saved(t, text)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestUnknownVariables(t *testing.T) {
	_, err := Load(Sources{Environment: []string{"S1Q_NATS_URL=nats://broker"}})
	if err == nil || !strings.Contains(err.Error(), "did you mean S1Q_NATS?") {
		t.Errorf("got %v, want S1Q_NATS suggested", err)
	}
	mustLoad(t, Sources{Environment: []string{
		"S1Q_TEST_DATA=x", "S1Q_CONFIG=x", "S1Q_SERVICE_HOST=10.0.0.1", "S1Q_GATEWAY_SERVICE_PORT_HTTP=80",
		"S1Q_GATEWAY_PORT=tcp://10.0.0.1:80", "S1Q_GATEWAY_PORT_80_TCP_ADDR=10.0.0.1",
	}})
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const text = "# café\r\nname: café\r\ncuda:\r\n  # graphs: false\r\n"
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	if err != nil {
		t.Fatal(err)
	}
	for form, text := range map[string]string{"CRLF": text, "BOM": "\ufeff" + text, "UTF-16": string(wide)} {
		if got := mustLoad(t, Sources{File: saved(t, text)}).Name; got != "café" {
			t.Errorf("%s: the name is %q", form, got)
		}
	}
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	s := mustLoad(t, Sources{Environment: []string{
		"S1Q_NATS=nats://a:hunter2@one,tls://hunter2,x@two:4222", "S1Q_NATS_TOKEN=hunter2",
		"S1Q_NATS_USER=a", "S1Q_NATS_PASSWORD=hunter2", "S1Q_GATEWAY_KEYS=hunter2,other",
	}})
	if shown := fmt.Sprintf("%v %+v", s.All(), *s); strings.Contains(shown, "hunter2") {
		t.Errorf("a secret shows in %s", shown)
	}
	if string(s.NATSToken) != "hunter2" || !reflect.DeepEqual([]string(s.Gateway.Keys), []string{"hunter2", "other"}) {
		t.Error("the secrets themselves were lost")
	}
}

func TestDefaultsReadBackAndListenOnLoopback(t *testing.T) {
	for _, setting := range Defaults().All() {
		before := setting.String()
		if err := setting.Set(before); err != nil || setting.String() != before {
			t.Errorf("%s: the default %q reads back as %q, %v", setting.Key, before, setting, err)
		}
		if setting.Type() == "address" && !strings.HasPrefix(before, "127.0.0.1:") {
			t.Errorf("%s listens on %s", setting.Key, before)
		}
	}
}

func TestExamplesLoad(t *testing.T) {
	for file, device := range map[string]string{"laptop.yaml": "cpu", "gpu.yaml": "cuda", "cluster.yaml": "cuda"} {
		if got := mustLoad(t, Sources{File: file}).Device.Kind; got != device {
			t.Errorf("%s runs on %s, want %s", file, got, device)
		}
	}
}
