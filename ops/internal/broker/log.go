package broker

import (
	"fmt"

	"github.com/rs/zerolog"
)

// logger passes the server's log on. It drops traces, which would hold jobs and credentials.
type logger struct {
	log         zerolog.Logger
	fatals      chan error
	storeFaults chan<- struct{}
}

func newLogger(log zerolog.Logger, storeFaults chan<- struct{}) logger {
	return logger{log.With().Str("part", "broker").Logger(), make(chan error, 1), storeFaults}
}

func (l logger) Tracef(string, ...any)              {}
func (l logger) Debugf(string, ...any)              {}
func (l logger) Noticef(format string, args ...any) { l.log.Debug().Msgf(format, args...) }
func (l logger) Warnf(format string, args ...any) {
	l.report(l.log.Warn(), fmt.Sprintf(format, args...))
}
func (l logger) Errorf(format string, args ...any) {
	l.report(l.log.Error(), fmt.Sprintf(format, args...))
}

func (l logger) report(event *zerolog.Event, line string) {
	if event.Msg(line); isStoreFault(line) {
		select {
		case l.storeFaults <- struct{}{}:
		default:
		}
	}
}

// Fatalf keeps the reason for Start to return, where the server's own logger would exit.
func (l logger) Fatalf(format string, args ...any) {
	select {
	case l.fatals <- fmt.Errorf(format, args...):
	default:
	}
}

func (l logger) fatal() error {
	select {
	case err := <-l.fatals:
		return err
	default:
		return nil
	}
}
