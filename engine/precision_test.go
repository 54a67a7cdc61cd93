package engine

import (
	"os"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
)

type claimingFP8 struct{ inspectable }

func (d claimingFP8) Info() device.Info {
	info := d.inspectable.Info()
	info.Precision = "fp8"
	return info
}

func TestResultsShowFP8(t *testing.T) {
	s := openShelf(t, &tap{inspectable: claimingFP8{cpu.New(0)}, hollow: true}, tinyOptions())
	s.put("app", os.DirFS(tinyFolder+"/adapters/text"))
	job := references(t)[0].job
	for _, name := range []string{"", "tiny", "lab/tiny@1+fp8"} {
		if got := decide(t, s.Engine, asking(name, job)).Model; got != "lab/tiny@1+fp8:text" {
			t.Errorf("a job for %q was answered by %q", name, got)
		}
	}
	if got := decide(t, s.Engine, asking("app", job)).Model; !strings.HasPrefix(got, "app@") || !strings.HasSuffix(got, "+fp8:text") {
		t.Errorf("a job for an extra adapter was answered by %q", got)
	}
	if _, err := s.Decide(t.Context(), Request{Job: asking("lab/tiny@1", job)}); err == nil {
		t.Error("a job for the revision in bf16 was answered")
	}
}
