package cpu

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/s1q/s1q/engine/cpu/internal/kernel"
)

// thread is the scratch that one task at a time may use.
type thread struct {
	tiles     [2]kernel.Rows // a product's outputs, before their activation
	widened   []float32
	scores    []float32
	recurrent *kernel.DeltaState
}

func (t *thread) reserve(memory *memory, longestKeys int) {
	for i := range t.tiles {
		t.tiles[i] = kernel.Rows{Values: memory.floats(tileRows * panelWidth), Stride: panelWidth}
	}
	t.widened = memory.floats(depthStep * panelWidth)
	t.scores = memory.floats(block * scoreStride(longestKeys))
	if recurrent := memory.floats(recurrentFloats); recurrent != nil {
		t.recurrent = (*kernel.DeltaState)(recurrent)
	}
}

// parallel runs tasks 0 to count-1 on whichever thread is free, so a task's result must not depend
// on the others. It returns the first failure.
func (d *Device) parallel(count int, task func(t *thread, i int) error) error {
	var next atomic.Int64
	var running sync.WaitGroup
	failures := make([]error, min(count, len(d.threads)))
	work := func(thread int) {
		defer catch(&failures[thread])
		for i := int(next.Add(1) - 1); i < count && failures[thread] == nil; i = int(next.Add(1) - 1) {
			failures[thread] = task(d.threads[thread], i)
		}
	}
	for thread := 1; thread < len(failures); thread++ {
		running.Go(func() { work(thread) })
	}
	if count > 0 {
		work(0)
	}
	running.Wait()
	return cmp.Or(failures...)
}

// catch turns a panic into an error. Go's bounds checks are what refuses a page, a state or a
// token that does not exist, and a device must report that, not crash.
func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("CPU device: %v", cause)
	}
}

func ceilDiv(count, size int) int {
	return (count + size - 1) / size
}

func roundUp(count, size int) int {
	return ceilDiv(count, size) * size
}
