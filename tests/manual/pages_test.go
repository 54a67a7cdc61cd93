// Package manual checks the manual against the product.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/s1q/s1q/tests/harness"
)

var sourcePattern = regexp.MustCompile("`((?:configs|cuda|engine|messages|ops|tests|worker)/[\\w./-]+)`")

func read(path string) string { return string(harness.Must(os.ReadFile(path))) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestTheManualStaysShort(t *testing.T) {
	words := 0
	for _, page := range harness.Pages(harness.Path()) {
		words += len(strings.Fields(read(page)))
	}
	if words > 21000 {
		t.Errorf("the manual has %d words; leave something out, or move it to the code that it explains", words)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	harness.CheckLinks(t, harness.Path())
}

func TestEverySourceFileThatAPageNamesExists(t *testing.T) {
	for _, page := range harness.Pages(harness.Path()) {
		for _, name := range sourcePattern.FindAllStringSubmatch(harness.Prose(page), -1) {
			if !exists(harness.Path(name[1])) {
				t.Errorf("%s names %s, which does not exist", filepath.Base(page), name[1])
			}
		}
	}
}

func TestEveryPageThatTheSourceNamesExists(t *testing.T) {
	if !exists(harness.Path(".git")) {
		t.Skip("this is not a clone, so git cannot list the source")
	}
	found := harness.Must(exec.Command("git", "-C", harness.Path(), "grep", "-IEo", `docs/[a-z-]+\.md`).Output())
	for line := range strings.Lines(string(found)) {
		if file, page, _ := strings.Cut(strings.TrimSpace(line), ":"); !exists(harness.Path(page)) {
			t.Errorf("%s names %s, which does not exist", file, page)
		}
	}
}
