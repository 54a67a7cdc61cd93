package doctor

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/families"
)

// Model reports on a checkpoint whose tensors all have the right names and shapes.
func Model(model engine.Description) Finding {
	found := ok("weights", "%s, family %s, %s parameters", model.Name, model.Family, humanize.Comma(model.Parameters))
	if !model.Pictures {
		found.Detail += ", text only"
	}
	if len(model.Adapters) > 0 {
		found.Detail += ", adapters " + strings.Join(model.Adapters, " and ")
	} else if model.Family == families.CuaS1 {
		found.Status, found.Fix = Warning, "unless Cua-S1 is merged into these weights, give --adapter a folder holding text/ and multimodal/"
		found.Detail += ", no adapter"
	}
	return found
}

// Memory reports the plan that a worker with these options would follow on the device, or its refusal.
func Memory(dev device.Device, options engine.Options) Finding {
	plan, err := engine.PlanMemory(dev, options)
	if refusal, noRoom := errors.AsType[*engine.NoRoomError](err); noRoom {
		return Finding{Check: "memory", Status: Failed, Detail: refusal.Sizes, Fix: strings.Join(refusal.Remedies, "; ")}
	}
	if err != nil {
		return Finding{Check: "memory", Status: Failed, Detail: "the model cannot be loaded: " + err.Error()}
	}
	found := ok("memory", "takes up to %s", plan)
	if plan.FreeBytes > 0 { // some hosts do not tell
		found.Detail += fmt.Sprintf(", of %.2f GiB free", float64(plan.FreeBytes)/(1<<30))
	}
	if plan.HostCacheBytes > 0 {
		found.Detail += fmt.Sprintf(", and up to %.2f GiB of host memory for the cache", float64(plan.HostCacheBytes)/(1<<30))
	}
	if plan.Snapshots > 0 {
		found.Detail += ". The cache on the device holds " + english.Plural(plan.Snapshots, "snapshot", "")
	}
	if plan.CacheIsTooSmall && plan.HostCacheBytes == 0 {
		found.Status, found.Fix = Warning, "give the cache more memory, with --cache-bytes or --host-cache-bytes"
		found.Detail += ". The cache is too small for one snapshot, so no job can use another's work"
	}
	if len(plan.Concessions) > 0 {
		found.Status = Warning
		found.Detail += ". To fit: " + strings.Join(plan.Concessions, "; ")
	}
	return found
}
