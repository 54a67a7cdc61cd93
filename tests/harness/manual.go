package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// FencePattern matches a block of code in Markdown, with its language and its text.
	FencePattern   = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	linkPattern    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// Pages lists the manual of a checkout or of an unpacked archive.
func Pages(root string) []string {
	return append(Must(filepath.Glob(filepath.Join(root, "docs/*.md"))), filepath.Join(root, "README.md"))
}

// Prose is a page without its blocks of code.
func Prose(page string) string {
	return FencePattern.ReplaceAllString(string(Must(os.ReadFile(page))), "")
}

// CheckLinks follows the links of the manual and the changelog to their files and headings.
func CheckLinks(t testing.TB, root string) {
	t.Helper()
	for _, page := range append(Pages(root), filepath.Join(root, "CHANGELOG.md")) {
		for _, link := range linkPattern.FindAllStringSubmatch(Prose(page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.Contains(anchors(target), link[2]) {
				t.Errorf("%s has the dead link %s", filepath.Base(page), link[0][1:])
			}
		}
	}
}

// anchors are a page's headings, as GitHub names them in a link.
func anchors(page string) (names []string) {
	for _, heading := range headingPattern.FindAllStringSubmatch(Prose(page), -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(plain, " ", "-"))
	}
	return names
}
