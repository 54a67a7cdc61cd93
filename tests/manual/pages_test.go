// Package manual checks the manual against the product.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/tests/harness"
)

var (
	fencePattern   = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	linkPattern    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
	sourcePattern  = regexp.MustCompile("`((?:configs|cuda|engine|messages|ops|tests|worker)/[\\w./-]+)`")
)

func read(path string) string { return string(harness.Must(os.ReadFile(path))) }

func prose(path string) string { return fencePattern.ReplaceAllString(read(path), "") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// anchors are a page's headings, as GitHub names them in a link.
func anchors(path string) (names []string) {
	for _, heading := range headingPattern.FindAllStringSubmatch(prose(path), -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(plain, " ", "-"))
	}
	return names
}

func pages() []string {
	return append(harness.Must(filepath.Glob(harness.Path("docs/*.md"))), harness.Path("README.md"))
}

func TestTheManualStaysShort(t *testing.T) {
	words := 0
	for _, page := range pages() {
		words += len(strings.Fields(read(page)))
	}
	if words > 21000 {
		t.Errorf("the manual has %d words; leave something out, or move it to the code that it explains", words)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range append(pages(), harness.Path("CHANGELOG.md")) {
		for _, link := range linkPattern.FindAllStringSubmatch(prose(page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if !exists(target) || link[2] != "" && !slices.Contains(anchors(target), link[2]) {
				t.Errorf("%s has the dead link %s", filepath.Base(page), link[0][1:])
			}
		}
	}
}

func TestEverySourceFileThatAPageNamesExists(t *testing.T) {
	for _, page := range pages() {
		for _, name := range sourcePattern.FindAllStringSubmatch(prose(page), -1) {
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
