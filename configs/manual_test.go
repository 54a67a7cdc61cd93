package configs

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

func TestTheManualListsEverySetting(t *testing.T) {
	const page, heading = "../docs/settings.md", "| Key | Default | Meaning |\n|---|---|---|\n"
	var table strings.Builder
	for _, setting := range Defaults().All() {
		value, meaning := setting.String(), strings.ToUpper(setting.Help[:1])+setting.Help[1:]
		if value != "" {
			value = "`" + value + "`"
		}
		if len(setting.OneOf) > 0 {
			meaning += ". Takes `" + strings.Join(setting.OneOf, "`, `") + "`"
		}
		if setting.IsSecret() {
			meaning += ". Secret"
		}
		fmt.Fprintf(&table, "| `%s` | %s | %s |\n", setting.Key, value, meaning)
	}
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, listed, _ := strings.Cut(string(text), heading)
	if *update {
		if err := os.WriteFile(page, []byte(before+heading+table.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if listed != table.String() {
		t.Error("docs/settings.md is out of date; run: go test ./configs -update")
	}
}
