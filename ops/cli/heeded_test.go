package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/s1q/s1q/cuda"
	"github.com/s1q/s1q/tests/harness"
)

// idleFlagOf returns what a command line is refused with, and runs no command.
func idleFlagOf(line string) string {
	a := &app{}
	root := a.rootCommand()
	args := strings.Fields(line)
	command, _, _ := root.Find(args)
	command.RunE = func(command *cobra.Command, _ []string) error { return a.refuseIdleFlags(command) }
	root.SetArgs(append(args, "--log-level", "error"))
	root.SetErr(io.Discard)
	return fmt.Sprint(root.Execute())
}

func TestAFlagTakesEffectOrIsRefused(t *testing.T) {
	const accepted = "<nil>"
	file := filepath.Join(t.TempDir(), "nats.conf")
	harness.Check(os.WriteFile(file, []byte(`listen: "127.0.0.1:7001", jetstream {store_dir: there, sync_interval: 10s}`), 0o600))
	onAuto := map[string]string{"cuda": "this machine has no GPU", "threads": accepted}
	if cuda.Present() {
		onAuto = map[string]string{"cuda": accepted, "threads": "on a GPU"}
	}
	for line, want := range map[string]string{
		"eval rows --results r --temperature 3":                                         "--temperature has no effect on s1q eval with --results",
		"eval rows --results r --model demo":                                            "--model has no effect",
		"eval rows --results r --concurrency 2":                                         "none of the others can be",
		"eval rows --nats host --precision fp8":                                         "--precision has no effect on s1q eval with --nats",
		"eval rows --namespace other":                                                   "--namespace has no effect on s1q eval without --nats",
		"submit jobs --temperature 3":                                                   "--temperature has no effect on s1q submit",
		"submit jobs --limits-pixels 9":                                                 "--limits-pixels has no effect",
		"decide jobs --nats host":                                                       "--nats has no effect on s1q decide",
		"decide jobs --device cpu --cuda-graphs=false":                                  "--cuda-graphs has no effect on the CPU",
		"replay trace --nats host --model other":                                        "--model has no effect on s1q replay with --nats",
		"gateway --model demo":                                                          "--model has no effect on s1q gateway",
		"gateway --record-bytes 1MiB":                                                   "without --record",
		"worker --record traffic":                                                       "--record has no effect",
		"broker --broker-config c --queue-max-jobs 1":                                   "with --broker-config",
		"decide jobs --device cuda --threads 2":                                         "--threads has no effect on a GPU",
		"broker --nats host":                                                            "--nats has no effect",
		"serve --nats host --store here":                                                "--store has no effect on s1q serve with --nats",
		"pause --model billing":                                                         "--model has no effect on s1q pause",
		"dead list --queue-max-jobs 1":                                                  "--queue-max-jobs has no effect on s1q dead list",
		"prompt jobs --device cuda":                                                     "--device has no effect",
		"pull one --model other":                                                        "--model has no effect",
		"demo --labelled 3 --model demo":                                                "with --labelled",
		"doctor --worker-owner-only":                                                    "--worker-owner-only has no effect on s1q doctor",
		"doctor --http 0":                                                               "--http has no effect",
		"demo --nats-user agent":                                                        "--nats-user has no effect",
		"bench --via engine --queue-max-jobs 1":                                         "when every run goes straight into the engine",
		"bench game:via=engine --worker-owner-only":                                     "when every run goes straight into the engine",
		"replay trace --via engine --namespace other":                                   "when every run goes straight into the engine",
		"bench game --gateway-timeout 1s":                                               "--gateway-timeout has no effect",
		"bench --via http --gateway-teams file":                                         "--gateway-teams has no effect",
		"broker --listen 7002 --broker-config " + file:                                  "--listen has no effect since",
		"serve --store here --broker-config " + file:                                    "--store has no effect since",
		"broker --broker-sync-always --broker-config " + file:                           "--broker-sync-always has no effect since",
		"decide jobs --cuda-portable":                                                   onAuto["cuda"],
		"decide jobs --threads 2":                                                       onAuto["threads"],
		"broker --listen 127.0.0.1:7001 --broker-config " + file:                        accepted,
		"bench --via engine game form:via=http --queue-max-jobs 1 --gateway-timeout 1s": accepted,
		"verify --device cuda --threads 2":                                              accepted,
		"doctor --queue-partitions 8":                                                   accepted,
		"eval rows --nats host --model billing":                                         accepted,
		"eval rows --results r --limits-nesting 9":                                      accepted,
		"submit jobs --model billing --nats-user agent":                                 accepted,
		"dead list --nats host --nats-domain hub":                                       accepted,
		"serve --store here --temperature 2 --http 0":                                   accepted,
	} {
		if got := idleFlagOf(line); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestEveryFlagInAHelpPageIsAccepted(t *testing.T) {
	for _, command := range (&app{}).rootCommand().Commands() {
		command.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
			shown, isSetting := flag.Value.(*settingFlag)
			if !isSetting {
				return
			}
			// Some are for a call with --nats, and some for one without.
			for _, hasFleet := range []bool{false, true} {
				if reachOf(command, hasFleet).has(shown.setting.Key) {
					return
				}
			}
			t.Errorf("%s shows --%s, but refuses it", command.CommandPath(), flag.Name)
		})
	}
}
