package cpu

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/device"
)

func TestPoolsCostNothingUntilUsed(t *testing.T) {
	peakResidentBytes := func() int64 {
		var usage unix.Rusage
		must(t, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return usage.Maxrss << 10
	}
	dev, layout, before := New(1), checkpointtest.Size4B().Layout(), peakResidentBytes()
	defer dev.Close()
	must(t, dev.Reserve(layout, device.Capacity{}, device.Pools{Pages: 200, States: 20}))

	footprint, used := dev.Footprint(layout), dev.Stats().UsedBytes
	if want := 200*footprint.Page + 20*footprint.State; used < want || used > want+1<<20 {
		t.Errorf("%d bytes are in use, but the footprint adds up to %d", used, want)
	}
	if grown := peakResidentBytes() - before; grown > used/20 {
		t.Errorf("reserving %d bytes took %d", used, grown)
	}
}
