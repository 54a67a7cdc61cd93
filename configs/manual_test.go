package configs

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the list in docs/settings.md")

func TestTheManualListsEverySetting(t *testing.T) {
	const page, heading = "../docs/settings.md", "that the broker already has.\n\n"
	var list strings.Builder
	for _, setting := range Defaults().All() {
		value, meaning := setting.String(), setting.Help
		if value != "" {
			value = " (`" + value + "`)"
		}
		if last := len(setting.OneOf) - 1; last > 0 {
			meaning += ". It takes `" + strings.Join(setting.OneOf[:last], "`, `") + "` or `" + setting.OneOf[last] + "`"
		}
		if setting.IsSecret() {
			meaning += ". It is a secret"
		}
		fmt.Fprintf(&list, "- `%s`%s: %s.\n", setting.Key, value, meaning)
	}
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, listed, _ := strings.Cut(string(text), heading)
	if *update {
		if err := os.WriteFile(page, []byte(before+heading+list.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if listed != list.String() {
		t.Error("docs/settings.md is out of date; run: go test ./configs -update")
	}
}
