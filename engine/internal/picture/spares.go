package picture

import "github.com/s1q/s1q/engine/internal/inflate"

// spares keeps a few buffers for the next picture. Fresh memory must be mapped and cleared, which
// takes about as long as decoding a screenshot into it.
type spares struct {
	kept    chan []byte
	largest int
}

var (
	spareStrips  = spares{make(chan []byte, 2*stripsAhead), inflate.WindowBytes + stripBytes}
	spareRasters = spares{make(chan []byte, 2), 2048 * 1536 * channels}
)

// take returns a buffer that may hold anything.
func (s spares) take(size int) []byte {
	if size <= s.largest {
		select {
		case buffer := <-s.kept:
			if cap(buffer) >= size {
				return buffer[:size]
			}
		default:
		}
	}
	return make([]byte, size)
}

func (s spares) give(buffer []byte) {
	if cap(buffer) <= s.largest {
		select {
		case s.kept <- buffer:
		default:
		}
	}
}
