//go:build cgo && linux

package cuda

import (
	"os"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/device"
)

func simulated(t *testing.T, freeBytes int64) rehearsal {
	r := Simulate(Options{}, freeBytes).(rehearsal)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func TestASimulatedCardRunsOutOfMemory(t *testing.T) {
	r := simulated(t, contextBytes+6<<20)
	r.free(r.allocate(6 << 20))
	if r.allocate(3 << 20); r.err != nil || r.Stats().FreeBytes != 2<<20 {
		t.Fatalf("got %v and %+v", r.err, r.Stats())
	}
	if r.allocate(3 << 20); r.err == nil || !strings.Contains(r.err.Error(), "out of memory") {
		t.Errorf("got %v", r.err)
	}
}

func TestProbeRunsAKernel(t *testing.T) {
	needGPU(t)
	_, err := Probe(Options{Library: os.Getenv("S1Q_TEST_LIBRARY")})
	must(t, err)
}

func TestACardThatComputesNothingFailsItsTrial(t *testing.T) {
	if err := simulated(t, 1<<30).tryKernel(); err == nil || !strings.Contains(err.Error(), "wrong result") {
		t.Errorf("got %v", err)
	}
}

func TestUnifiedMemoryIsTheHosts(t *testing.T) {
	full := simulated(t, contextBytes) // as the driver sees a host whose memory is all cached files
	full.card.unified = 1
	_, total := device.HostMemory()
	if free := full.Stats().FreeBytes; free <= 0 || free > total || !full.Info().SharesHostMemory {
		t.Errorf("%d bytes of %d are free on %+v", free, total, full.Info())
	}

	table := device.MatrixSpec{Use: device.ForLookup, Parts: []device.MatrixPart{{Weight: device.Tensor{DType: device.F32, Shape: []int{1 << 16, 1 << 10}}}}}
	saved := func(d rehearsal) (bytes int64) {
		for sign, onHost := range map[int64]bool{1: false, -1: true} {
			twin := d.Rehearse(device.Arrangement{HostEmbeddings: onHost})
			_, err := twin.NewMatrix(table)
			must(t, err)
			bytes += sign * twin.Stats().UsedBytes
			must(t, twin.Close())
		}
		return bytes
	}
	if unified, own := saved(full), saved(simulated(t, 1<<30)); unified != 0 || own != 128<<20 {
		t.Errorf("embeddings on the host save %d bytes of unified memory, and %d of a card's own", unified, own)
	}
}
