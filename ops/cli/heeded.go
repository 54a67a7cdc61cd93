package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/s1q/s1q/cuda"
	"github.com/s1q/s1q/ops/internal/bench"
)

// Every setting is a flag of every command, but a flag must take effect or be refused. Variables
// and the settings file serve many commands at once, so each command takes from them what it needs.

// part is a set of the parts of s1q that settings belong to.
type part uint

const (
	partPrompt  part = 1 << iota // which model, and how a job becomes its prompt
	partRunning                  // how that model is run
	partReading                  // the limits that hold wherever a job is read
	partAddress                  // where an outside broker is
	partLogin                    // how a broker is entered
	partTeam                     // whose jobs a client sends
	partBroker
	partQueue
	partWorker
	partGateway
	partRecord
	partHTTP

	partEngine = partPrompt | partRunning | partReading
	partClient = partAddress | partLogin
	partNode   = partEngine | partQueue | partWorker | partLogin
)

var partsOfKeys = map[string]part{
	"model": partPrompt, "adapter": partPrompt, "adapters": partPrompt, "family": partPrompt, "image_pixels": partPrompt,
	"control_tokens": partPrompt, "tokenizer": partPrompt, "split_pattern": partPrompt,
	"limits.pixels": partPrompt, "limits.prompt_tokens": partPrompt, "limits.job_tokens": partPrompt, "limits": partReading,
	"nats": partAddress, "namespace": partLogin, "team": partTeam, "listen": partBroker, "store": partBroker, "broker": partBroker,
	"queue": partQueue, "name": partWorker, "worker": partWorker,
	"gateway": partGateway, "record": partRecord, "record_bytes": partRecord, "record_files": partRecord, "http": partHTTP, "key": partTeam,
}

func partOf(key string) part {
	section, _, _ := strings.Cut(key, ".")
	for _, name := range []string{key, section} {
		if found, listed := partsOfKeys[name]; listed {
			return found
		}
	}
	if strings.HasPrefix(key, "nats_") {
		return partLogin
	}
	return partRunning
}

// reach is what one call of a command reads.
type reach struct {
	parts part
	keys  []string // and these
	when  string   // names the call, where the command has several ways
}

func (r reach) has(key string) bool { return r.parts&partOf(key) != 0 || slices.Contains(r.keys, key) }

func reachOf(command *cobra.Command, hasFleet bool) reach {
	const withFleet = " with --nats, which sends the jobs to a running fleet"
	given := command.Flags().Changed
	switch name := command.Name(); {
	case given("url") && name == "cancel":
		return reach{when: " with --url"}
	case given("url"):
		return reach{parts: partReading, keys: []string{"model"}, when: " with --url, which sends the jobs to a gateway"}
	case name == "serve" && hasFleet:
		return reach{parts: ^(partBroker | partTeam), when: " with --nats, which starts no broker"}
	case name == "serve":
		return reach{parts: ^partTeam}
	case name == "broker" && given("broker-config"):
		return reach{parts: partBroker | partLogin, when: " with --broker-config, which leaves the streams to the first worker"}
	case name == "broker":
		return reach{parts: partBroker | partQueue | partLogin}
	case name == "worker":
		return reach{parts: partNode | partAddress | partHTTP}
	case name == "doctor":
		return reach{parts: partEngine | partQueue | partClient | partTeam}
	case name == "gateway":
		return reach{parts: partClient | partReading | partGateway | partRecord | partHTTP}
	case name == "demo" && given("labelled"):
		return reach{when: " with --labelled, which runs no model"}
	case name == "demo":
		return reach{parts: partEngine | partQueue | partWorker, keys: ofOwnBroker}
	case name == "pull" && command.Flags().NArg() > 0:
		return reach{when: " when the model is its argument"}
	case name == "prompt":
		return reach{parts: partPrompt | partReading}
	case name == "submit":
		return reach{parts: partClient | partTeam | partReading, keys: []string{"model"}}
	case name == "eval" && given("results"):
		return reach{parts: partReading, when: " with --results, which runs no model"}
	case (name == "eval" || name == "ask") && hasFleet:
		return reach{parts: partClient | partTeam | partReading, keys: []string{"model"}, when: withFleet}
	case name == "eval":
		return reach{parts: partEngine, when: " without --nats"}
	case (name == "bench" || name == "replay") && hasFleet:
		return measuringReach(command, reach{parts: partClient | partTeam | partReading, when: withFleet})
	case (name == "bench" || name == "replay") && !anyRunGoes(command, bench.ViaNATS, bench.ViaHTTP):
		return reach{parts: partEngine, when: " when every run goes straight into the engine"}
	case name == "bench", name == "replay":
		worker := []string{"worker.reply_prefixes", "worker.owner_only", "worker.hang_timeout", "worker.max_job_age"}
		return measuringReach(command, reach{parts: partEngine | partQueue, keys: append(worker, ofOwnBroker...), when: " without --nats"})
	default:
		return shownReach(command)
	}
}

// ofOwnBroker are the settings of a broker that a command starts for itself alone.
var ofOwnBroker = []string{"namespace", "broker.sync_always"}

// measuringReach adds the settings of the gateway that bench and replay may start.
func measuringReach(command *cobra.Command, r reach) reach {
	if anyRunGoes(command, bench.ViaHTTP) {
		r.keys = append(r.keys, "gateway.max_requests", "gateway.timeout")
	}
	return r
}

// anyRunGoes reports whether bench or replay sends any jobs in one of these ways.
func anyRunGoes(command *cobra.Command, ways ...string) bool {
	via, _ := command.Flags().GetString("via") // both have it
	if command.Name() != "bench" || command.Flags().NArg() == 0 {
		return slices.Contains(ways, via)
	}
	return slices.ContainsFunc(command.Flags().Args(), func(arg string) bool {
		runs, err := bench.Parse(arg, via) // the command reports a bad one
		return err != nil || slices.ContainsFunc(runs, func(run bench.Run) bool { return slices.Contains(ways, run.Via) })
	})
}

// shownReach takes a command's help at its word: it reads the settings that it shows, and with
// --device or --nats all that go with them.
func shownReach(command *cobra.Command) (r reach) {
	for ; command.HasParent(); command = command.Parent() {
		command.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
			if shown, isSetting := flag.Value.(*settingFlag); isSetting {
				r.keys = append(r.keys, shown.setting.Key)
				r.parts |= map[string]part{"device": partEngine, "nats": partClient}[shown.setting.Key]
			}
		})
	}
	return r
}

// idleBecause says why another setting leaves this one without effect, or returns "".
func (a *app) idleBecause(command *cobra.Command, key string) string {
	switch s := a.settings; {
	case strings.HasPrefix(key, "cuda.") && s.Device.Kind == "cpu":
		return "on the CPU"
	case strings.HasPrefix(key, "cuda.") && s.Device.Kind == "auto" && s.CUDA.Library == "" && !cuda.Present():
		return "on the CPU, and this machine has no GPU"
	case key == "threads" && command.Name() == "verify":
		return "" // its reference runs on the CPU
	case key == "threads" && (s.Device.Kind == "cuda" || s.Device.Kind == "auto" && cuda.Present()):
		return "on a GPU"
	case s.Broker.Config != "" && partOf(key) == partBroker && slices.Contains(a.brokerOptions().Overridden(), key):
		return "since " + s.Broker.Config + " gives another value"
	case key == "adapter_slots" && s.Adapters == "":
		return "without --adapters"
	case (key == "record_bytes" || key == "record_files") && s.Record == "":
		return "without --record"
	default:
		return ""
	}
}

// refuseIdleFlags names the first flag that this call would ignore.
func (a *app) refuseIdleFlags(command *cobra.Command) (err error) {
	r := reachOf(command, a.settings.Given("nats"))
	command.Flags().Visit(func(flag *pflag.Flag) {
		given, isSetting := flag.Value.(*settingFlag)
		if !isSetting || err != nil || strings.HasPrefix(given.setting.Key, "log.") {
			return
		}
		if key := given.setting.Key; !r.has(key) {
			err = wrongCall("--%s has no effect on %s%s", flag.Name, command.CommandPath(), r.when)
		} else if reason := a.idleBecause(command, key); reason != "" {
			err = wrongCall("--%s has no effect %s", flag.Name, reason)
		}
	})
	return err
}
