package engine

import (
	"errors"
	"strings"
	"testing"

	"github.com/s1q/s1q/cuda"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/families/familytest"
	"github.com/s1q/s1q/messages"
)

func planOnCPU(options Options) (MemoryPlan, error) {
	dev := cpu.New(0)
	defer dev.Close()
	return PlanMemory(dev, options)
}

func TestThePlanIsWhatLoadingTakes(t *testing.T) {
	options := tinyOptions()
	options.CacheBytes = 0
	plan, err := planOnCPU(options)
	must(t, err)
	if taken := open(t, &tap{}, options).Stats().Memory.UsedBytes; taken != plan.Bytes() || len(plan.Concessions) > 0 {
		t.Errorf("%d bytes were taken, and the plan is %d with %q", taken, plan.Bytes(), plan.Concessions)
	}
}

// unpinnable is a card whose host refuses to pin much memory, as Docker under WSL2 does.
type unpinnable struct{ device.Device }

func (unpinnable) TryPinning(int64) error { return errors.New("out of memory") }

func TestThePlanGoesOnWithoutAStepThatTheHostRefuses(t *testing.T) {
	for _, refuses := range []bool{false, true} {
		dev, options := cuda.Simulate(cuda.Options{}, 23<<30), Options{CacheBytes: AutoCache, AutoAdapterMode: true}
		if options.Checkpoint, options.Adapters = checkpointtest.Files(checkpointtest.Size4B(), 1); refuses {
			dev = unpinnable{dev}
		}
		plan, err := PlanMemory(dev, options)
		must(t, errors.Join(err, dev.Close()))
		if plan.choices.HostEmbeddings == refuses || plan.CacheBytes < plan.WeightBytes/4 {
			t.Errorf("where pinning is refused (%v), the plan is %v with %q", refuses, plan, plan.Concessions)
		}
	}
}

func TestTheLeanestPlanAnswersAlikeAndRefusesLargePictures(t *testing.T) {
	options := tinyOptions()
	options.CacheBytes, options.DeviceBytes = AutoCache, 1
	leanest, err := planOnCPU(options)
	if _, refused := errors.AsType[*NoRoomError](err); !refused {
		t.Fatalf("one byte gave %v", err)
	}
	options.DeviceBytes = leanest.Bytes()
	lean, whole := open(t, &tap{}, options), open(t, &tap{}, tinyOptions())
	if taken := lean.Stats().Memory.UsedBytes; taken > options.DeviceBytes {
		t.Errorf("%d bytes were taken, of %d", taken, options.DeviceBytes)
	}
	if lean.RoomForPictures() == whole.RoomForPictures() {
		t.Errorf("both have room for %s", lean.RoomForPictures())
	}
	job := textJob("a page")
	job.Image = noise(1, 256, 256)
	if got, want := decide(t, lean, job).Answers[0].Probabilities, decide(t, whole, job).Answers[0].Probabilities; got[0] != want[0] {
		t.Errorf("got %v, and with all the memory %v", got, want)
	}

	job.Image = noise(1, 2880, 1800)
	_, err = lean.Decide(t.Context(), Request{Job: job})
	if refusal, _ := errors.AsType[*messages.Error](err); refusal == nil || refusal.Code != messages.CodeTooLarge || !strings.Contains(err.Error(), "image_pixels to 2073600") {
		t.Errorf("a large picture gave %v", err)
	}
	options.ImagePixels = 2073600
	if _, err := planOnCPU(options); err != nil {
		t.Errorf("following that advice gave %v", err)
	}
}

func TestAPromptThatThePlanHasNoRoomForIsRefusedByName(t *testing.T) {
	options := familyOptions(familytest.Write(t, "slot"))
	options.Limits, options.CacheBytes, options.DeviceBytes = messages.DefaultLimits(), 0, 1
	leanest, _ := planOnCPU(options)
	options.DeviceBytes = leanest.Bytes()
	_, err := open(t, &tap{}, options).Decide(t.Context(), Request{Job: textJob(strings.Repeat("7", 9000))})
	if !errors.Is(err, messages.CodeTooLarge) || !strings.Contains(err.Error(), "has the memory for 8192") {
		t.Errorf("with %q, got %v", leanest.Concessions, err)
	}
	options.PromptLimitGiven = true
	if _, err := planOnCPU(options); err == nil {
		t.Error("a limit that was set has given way")
	}
}
