package inflate

import "math/bits"

const (
	longestCode = 15
	// quickBits covers nearly every code in a stream, with a table that is quick to build.
	quickBits   = 10
	mostSymbols = 288
)

// prefixCode is one of deflate's canonical Huffman codes (RFC 1951, section 3.2.2).
type prefixCode struct {
	// quick maps the stream's next bits to symbol<<4 | length, or to 0 if the code is longer.
	quick   [1 << quickBits]uint16
	counts  [longestCode + 1]int // of codes, by their length
	symbols [mostSymbols]uint16  // in the order of their codes
}

// build takes each symbol's length in bits, 0 for one that is unused. As in zlib, the codes must
// use up every bit pattern, unless there is none or a single one of one bit.
func (c *prefixCode) build(lengths []byte) (valid bool) {
	c.counts = [longestCode + 1]int{}
	for _, length := range lengths {
		if length > 0 {
			c.counts[length]++
		}
	}
	var nextPlace [longestCode + 1]int
	patterns, used := 0, 0
	for length := 1; length <= longestCode; length++ {
		nextPlace[length] = used
		patterns, used = patterns<<1+c.counts[length], used+c.counts[length]
	}
	if patterns != 1<<longestCode && used > 0 && (used != 1 || c.counts[1] != 1) {
		return false
	}
	for symbol, length := range lengths {
		if length > 0 {
			c.symbols[nextPlace[length]] = uint16(symbol)
			nextPlace[length]++
		}
	}
	c.buildQuick()
	return true
}

// buildQuick doubles the table for each further bit, and then enters the codes of that length.
func (c *prefixCode) buildQuick() {
	c.quick[0] = 0
	code, symbols := uint16(0), c.symbols[:]
	for length := 1; length <= quickBits; length++ {
		half := 1 << (length - 1)
		copy(c.quick[half:], c.quick[:half])
		for _, symbol := range symbols[:c.counts[length]] {
			// Codes are packed from their highest bit, and the stream is read from its lowest.
			c.quick[bits.Reverse16(code)>>(16-length)] = symbol<<4 | uint16(length)
			code++
		}
		code, symbols = code<<1, symbols[c.counts[length]:]
	}
}

// decode returns the symbol that these bits begin with, or mostSymbols, and the length of its code.
func (c *prefixCode) decode(next uint64) (symbol, length int) {
	entry := int(c.quick[next%uint64(len(c.quick))])
	if entry == 0 {
		entry = c.search(next)
	}
	return entry >> 4, entry & longestCode
}

// search reads a bit at a time. offset is how far the code lies past the first of its length.
func (c *prefixCode) search(next uint64) (entry int) {
	for length, offset, shorter := 1, 0, 0; length <= longestCode; length, next = length+1, next>>1 {
		if offset = offset<<1 | int(next&1); offset < c.counts[length] {
			return int(c.symbols[shorter+offset])<<4 | length
		}
		offset, shorter = offset-c.counts[length], shorter+c.counts[length]
	}
	return mostSymbols<<4 | longestCode
}
