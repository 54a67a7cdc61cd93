package cpu

import (
	"errors"
	"unsafe"

	"github.com/s1q/s1q/engine/device"
)

// GrowHost implements device.HostTier. The pools are in host memory too, so the tier gains the CPU
// nothing but a test of its logic.
func (d *Device) GrowHost(pages int) error {
	return d.host.Grow(pages, d.Footprint(d.layout), mapMemory)
}

// Copy implements device.HostTier.
func (d *Device) Copy(c device.Copy) (err error) {
	defer catch(&err)
	for span := range c.Spans(d.Footprint(d.layout)) {
		pool := d.pools.pages
		if span.OfState {
			pool = d.pools.states
		}
		floats := pool.Values[span.Offset/floatBytes:][:span.Bytes/floatBytes]
		to, from := unsafe.Slice((*byte)(unsafe.Pointer(&floats[0])), span.Bytes), d.host.Bytes(span.Host)
		if c.ToHost {
			to, from = from, to
		}
		copy(to, from)
	}
	return nil
}

// PoisonHost implements device.Inspector.
func (d *Device) PoisonHost(pages []device.HostPage) {
	d.host.Poison(pages)
}

func (d *Device) releaseHost() (err error) {
	for _, block := range d.host.Release() {
		err = errors.Join(err, unmapMemory(block))
	}
	return err
}
