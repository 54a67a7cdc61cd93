package doctor

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/s1q/s1q/ops/internal/weights"
)

// Weights reports on a checkpoint whose tensors all have the right names and shapes.
func Weights(name string, summary weights.Summary) Finding {
	found := ok("weights", "%s, %s parameters", name, humanize.Comma(summary.Parameters))
	if len(summary.Adapters) == 0 {
		found.Status, found.Fix = Warning, "unless Cua-S1 is merged into these weights, give --adapter a folder holding text/ and multimodal/"
		found.Detail += ", no adapter"
		return found
	}
	found.Detail += ", adapters " + strings.Join(summary.Adapters, " and ")
	return found
}

// Placement is how a model would lie in a device's memory.
type Placement struct {
	SecondCopy bool  // two merged adapters each have their own copy of the weights that they update
	CacheBytes int64 // as asked for; 0 when it is left to take what is free
	FreeBytes  int64
}

// What passes need beside the weights, with screenshots: scratch, graphs and the prompts in flight.
const workingBytes = 6 << 30

// Memory compares an estimate of a model's needs with what is free.
func Memory(summary weights.Summary, on Placement) Finding {
	const bf16Bytes = 2
	var copies int64
	if on.SecondCopy {
		copies = bf16Bytes * summary.Adapted
	}
	needed := bf16Bytes*summary.Parameters + copies + on.CacheBytes
	working := min(workingBytes, 64*summary.Parameters)
	found := ok("memory", "about %s needed, %s free", size(needed+working), size(on.FreeBytes))
	if needed+working <= on.FreeBytes {
		return found
	}
	found.Status, found.Fix = failedIf(needed > on.FreeBytes), "stop what else uses the memory, or lower --cache-bytes"
	if on.SecondCopy {
		found.Fix += fmt.Sprintf("; --cuda-adapter-mode separate or --kinds text saves %s", size(copies))
	}
	return found
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
