package cli

import (
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/s1q/s1q/configs"
)

func init() {
	zerolog.TimeFieldFormat = time.RFC3339Nano
}

func newLogger(settings configs.Log, out io.Writer) zerolog.Logger {
	if terminal := isTerminal(out); settings.Format == "console" || settings.Format == "auto" && terminal {
		out = zerolog.ConsoleWriter{Out: out, TimeFormat: time.TimeOnly, NoColor: !terminal || os.Getenv("NO_COLOR") != ""}
	}
	level, _ := zerolog.ParseLevel(settings.Level) // the schema allows only words that it knows
	return zerolog.New(out).Level(level).With().Timestamp().Logger()
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// printable spells out control characters, so that text from a job, a file or a peer cannot
// drive the terminal. Line ends and tabs stay.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
