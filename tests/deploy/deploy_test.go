// Package deploy holds the shipped deployment files to rules that their own checkers do not know.
package deploy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/s1q/s1q/tests/harness"
)

type object = map[string]any

func documents(t *testing.T, pattern string) (all []object) {
	t.Helper()
	for _, path := range harness.Must(filepath.Glob(harness.Path("ops/deploy", pattern))) {
		decoder := yaml.NewDecoder(strings.NewReader(string(harness.Must(os.ReadFile(path)))))
		for {
			var document object
			if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(path, err)
			}
			all = append(all, document)
		}
	}
	return all
}

// containers finds all that runs the image s1q, however deep it lies.
func containers(value any) (found []object) {
	switch value := value.(type) {
	case object:
		if value["image"] == "s1q" {
			return []object{value}
		}
		for _, inner := range value {
			found = append(found, containers(inner)...)
		}
	case []any:
		for _, inner := range value {
			found = append(found, containers(inner)...)
		}
	}
	return found
}

// The image's NVIDIA_VISIBLE_DEVICES is "all", which NVIDIA's runtime grants unasked.
func TestAContainerAsksForAGPUOrSeesNone(t *testing.T) {
	found := containers(documents(t, "compose/compose.yaml")[0]["services"])
	for _, document := range documents(t, "kubernetes/*.yaml") {
		found = append(found, containers(document)...)
	}
	if len(found) < 6 {
		t.Fatalf("found %d containers; each platform has a pull, a worker and a gateway", len(found))
	}
	asks := regexp.MustCompile(`nvidia.com/gpu:1|driver:nvidia`)
	seesNone := regexp.MustCompile(`NVIDIA_VISIBLE_DEVICES([:=]| value:)void`)
	for _, container := range found {
		if text := fmt.Sprint(container); asks.MatchString(text) == seesNone.MatchString(text) {
			t.Errorf("it must do exactly one of the two: %s", text)
		}
	}
}

func TestAnUpdateStopsNoWorkerBeforeItsSuccessorIsReady(t *testing.T) {
	strategy := fmt.Sprint(documents(t, "kubernetes/worker.yaml")[0]["spec"].(object)["strategy"])
	if want := "map[rollingUpdate:map[maxSurge:1 maxUnavailable:0]]"; strategy != want {
		t.Errorf("got %s, want %s", strategy, want)
	}
}

func TestTheUnitRestartsACrashedWorkerOnTheRightCard(t *testing.T) {
	unit := harness.Must(os.ReadFile(harness.Path("ops/deploy/systemd/s1q-worker@.service")))
	for _, rule := range []struct {
		line    string
		present bool
		why     string
	}{
		{`Restart=on-failure$`, true, "a crashed worker would stay down"},
		{`(RestartPrevent|Success)ExitStatus=`, false, "Go gives a crash the status of a mistake in the settings"},
		{`StartLimitIntervalSec=0$`, true, "systemd would give up after five crashes"},
		{`ExecStartPre=.*--create-nvidia-device-file=255$`, true, "nothing else makes /dev/nvidiactl"},
		{`ExecStartPre=.*%i`, false, "a card's number is not its device file's minor"},
		{`Environment=.*CUDA_DEVICE_ORDER=PCI_BUS_ID`, true, "CUDA would number the cards unlike nvidia-smi"},
	} {
		if regexp.MustCompile(`(?m)^`+rule.line).Match(unit) != rule.present {
			t.Errorf("%s: %s", rule.line, rule.why)
		}
	}
}

func TestEveryPlatformRestartsItsServices(t *testing.T) {
	services := documents(t, "compose/compose.yaml")[0]["services"].(object)
	for _, name := range []string{"worker", "gateway", "nats-1"} {
		if policy := services[name].(object)["restart"]; policy != "on-failure" && policy != "unless-stopped" {
			t.Errorf("Compose has the policy %v for %s", policy, name)
		}
	}
	for _, name := range []string{"worker", "gateway"} {
		if kind := documents(t, "kubernetes/"+name+".yaml")[0]["kind"]; kind != "Deployment" {
			t.Errorf("the %s is a %v, whose pods may stay down", name, kind)
		}
	}
}

func TestTheUnitMakesEachCardsDeviceFileByItsMinor(t *testing.T) {
	unit := harness.Must(os.ReadFile(harness.Path("ops/deploy/systemd/s1q-worker@.service")))
	command := string(regexp.MustCompile(`(?m)^ExecStartPre=.*/bin/sh -c "(.*)"$`).FindSubmatch(unit)[1])
	for _, minors := range [][]int{{0}, {3}, {1, 0}, {2, 11, 5}} {
		driver, want := t.TempDir(), ""
		for card, minor := range minors {
			folder := filepath.Join(driver, "gpus", fmt.Sprintf("0000:%02x:00.0", card))
			harness.Check(os.MkdirAll(folder, 0o700))
			harness.Check(os.WriteFile(filepath.Join(folder, "information"), fmt.Appendf(nil, "IRQ: \t\t 64\nDevice Minor: \t %d\nGPU Excluded:\t No\n", minor), 0o600))
			want += fmt.Sprintln("-c", minor)
		}
		script := strings.NewReplacer("/proc/driver/nvidia", driver, "/usr/bin/nvidia-modprobe", "echo").Replace(command)
		if got := string(harness.Must(exec.Command("sh", "-c", script).Output())); got != want {
			t.Errorf("for the minors %v, nvidia-modprobe gets %q", minors, got)
		}
	}
}
