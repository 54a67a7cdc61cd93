package cli

import (
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/s1q/s1q/configs"
)

func init() {
	zerolog.TimeFieldFormat = time.RFC3339Nano
}

// startLog gives a service a log that never makes it wait. Other commands wait, and lose no line.
func (a *app) startLog(out io.Writer, isService bool) {
	direct := newLogger(a.settings.Log, out, isTerminal(out))
	if a.log = direct; !isService {
		return
	}
	signal.Ignore(syscall.SIGPIPE) // or Go ends the process when the log's reader has gone
	a.logQueue = newLogQueue()
	a.log = newLogger(a.settings.Log, a.logQueue, isTerminal(out))
	go a.logQueue.copyTo(out, func(dropped int64) {
		direct.Error().Int64("lines", dropped).Msg("standard error was not read in time, so lines of the log were dropped")
	})
}

func newLogger(settings configs.Log, out io.Writer, terminal bool) zerolog.Logger {
	if settings.Format == "console" || settings.Format == "auto" && terminal {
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
