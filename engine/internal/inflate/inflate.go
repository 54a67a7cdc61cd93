// Package inflate reads a deflate stream (RFC 1951) straight into its caller's buffers.
//
// It is ours because a screenshot waits for the one core that inflates it, and compress/flate and
// klauspost/compress take several times as long over its runs: see BenchmarkInflate in picture.
package inflate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
)

// WindowBytes is the furthest back that a match may reach.
const WindowBytes = 32 << 10

const (
	endOfBlock      = 256
	lengthSymbols   = 29
	distanceSymbols = 30
)

var errDamaged = errors.New("its compressed data is damaged")

// Stream is compressed data, and how far it has been read.
type Stream struct {
	data []byte
	at   int // in bits

	literals, distances *prefixCode // nil outside a compressed block
	stored              int         // bytes left of an uncompressed block
	lastBlock           bool
	owed, distance      int // what is left of a match that met the end of a buffer
	own                 [2]prefixCode
}

// New takes all of the compressed data.
func New(data []byte) *Stream { return &Stream{data: data} }

// Fill writes all of out from an offset on. Before that must lie what came last, up to WindowBytes.
// If the stream ends first, the error is io.ErrUnexpectedEOF.
func (s *Stream) Fill(out []byte, from int) (err error) {
	clear(out[from:]) // at once, since most of a screenshot is runs of zeros
	for from < len(out) && err == nil && s.at <= 8*len(s.data) {
		switch {
		case s.owed > 0:
			count := min(s.owed, len(out)-from)
			repeat(out, from, count, s.distance)
			from, s.owed = from+count, s.owed-count
		case s.stored > 0:
			count := min(s.stored, len(out)-from)
			copy(out[from:from+count], s.data[s.at/8:])
			from, s.stored, s.at = from+count, s.stored-count, s.at+8*count
		case s.literals != nil:
			from, err = s.readSymbols(out, from)
		case s.lastBlock:
			return io.ErrUnexpectedEOF
		default:
			err = s.startBlock()
		}
	}
	if s.at > 8*len(s.data) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// peek returns at least 57 bits, with zeros past the stream's end. A whole match takes 48 at most.
func (s *Stream) peek() uint64 {
	if at := s.at >> 3; at+8 <= len(s.data) {
		return word(s.data, at) >> (s.at & 7)
	}
	var end [8]byte
	copy(end[:], s.data[min(s.at>>3, len(s.data)):])
	return word(end[:], 0) >> (s.at & 7)
}

func (s *Stream) take(count int) int {
	value := lowBits(s.peek(), count)
	s.at += count
	return value
}

func lowBits(next uint64, count int) int { return int(next & (1<<(count&63) - 1)) }

func (s *Stream) startBlock() error {
	const uncompressed, fixed, dynamic = 0, 1, 2
	s.lastBlock = s.take(1) == 1
	switch s.take(2) {
	case uncompressed:
		s.at = (s.at + 7) &^ 7
		if s.stored = s.take(16); s.stored^s.take(16) == 0xffff {
			return nil
		}
	case fixed:
		s.literals, s.distances = fixedCodes()
		return nil
	case dynamic:
		if s.literals, s.distances = &s.own[0], &s.own[1]; s.readCodes() {
			return nil
		}
	}
	return errDamaged
}

var fixedCodes = sync.OnceValues(func() (literals, distances *prefixCode) {
	run := func(length byte, count int) []byte { return bytes.Repeat([]byte{length}, count) }
	literals, distances = &prefixCode{}, &prefixCode{}
	literals.build(slices.Concat(run(8, 144), run(9, 112), run(7, 24), run(8, 8)))
	distances.build(run(5, 32))
	return literals, distances
})

// readCodes reads the lengths of a block's two codes, which are written in a third.
func (s *Stream) readCodes() (valid bool) {
	literals, distances, given := 257+s.take(5), 1+s.take(5), 4+s.take(4)
	order := [...]byte{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
	var third [len(order)]byte
	for _, symbol := range order[:given] {
		third[symbol] = byte(s.take(3))
	}
	if literals > endOfBlock+1+lengthSymbols || distances > distanceSymbols || !s.literals.build(third[:]) {
		return false
	}
	lengths := make([]byte, 0, 2*mostSymbols)
	for len(lengths) < literals+distances {
		symbol, size := s.literals.decode(s.peek())
		s.at += size
		length, times := byte(0), 1
		switch {
		case symbol <= longestCode:
			length = byte(symbol)
		case symbol == 16 && len(lengths) > 0:
			length, times = lengths[len(lengths)-1], 3+s.take(2)
		case symbol == 17:
			times = 3 + s.take(3)
		case symbol == 18:
			times = 11 + s.take(7)
		default:
			return false
		}
		for range times {
			lengths = append(lengths, length)
		}
	}
	return len(lengths) == literals+distances && s.literals.build(lengths[:literals]) && s.distances.build(lengths[literals:])
}

// span is the values that a symbol stands for: least, plus a number in the extra bits after it.
type span struct{ least, extra int }

// spans grow by a bit after every so many, but for the first two runs.
func spans(count, least, run int) []span {
	list := make([]span, count)
	for i := range list {
		list[i] = span{least, max(i/run-1, 0)}
		least += 1 << list[i].extra
	}
	return list
}

var (
	lengthSpans   = append(spans(lengthSymbols-1, 3, 4), span{least: 258})
	distanceSpans = spans(distanceSymbols, 1, 2)
)

// readSymbols goes on to the end of the block or of out, and returns how far it got.
func (s *Stream) readSymbols(out []byte, at int) (int, error) {
	for at < len(out) {
		next := s.peek()
		symbol, used := s.literals.decode(next)
		if symbol <= endOfBlock {
			if s.at += used; symbol == endOfBlock {
				s.literals = nil
				break
			}
			out[at] = byte(symbol)
			at++
			continue
		}
		if symbol -= endOfBlock + 1; symbol >= lengthSymbols {
			return at, errDamaged
		}
		length := lengthSpans[symbol].least + lowBits(next>>used, lengthSpans[symbol].extra)
		used += lengthSpans[symbol].extra
		symbol, size := s.distances.decode(next >> used)
		if used += size; symbol >= distanceSymbols {
			return at, errDamaged
		}
		s.distance = distanceSpans[symbol].least + lowBits(next>>used, distanceSpans[symbol].extra)
		if s.at += used + distanceSpans[symbol].extra; s.distance > at {
			return at, errDamaged
		}
		count := min(length, len(out)-at)
		repeat(out, at, count, s.distance)
		at, s.owed = at+count, length-count
	}
	return at, nil
}

// repeat copies a match, which may overlap itself. It may spoil the 16 bytes from at, so only those
// after them are known to be zero still.
func repeat(out []byte, at, count, distance int) {
	from, end := at-distance, at+count
	switch {
	case distance >= 8 && count <= 16 && at+16 <= len(out):
		binary.LittleEndian.PutUint64(out[at:], word(out, from))
		binary.LittleEndian.PutUint64(out[at+8:], word(out, from+8))
	case distance <= 8 && at >= 8 && at+16 <= len(out) && word(out, at-8)>>(64-8*distance) == 0:
		*(*[16]byte)(out[at:]) = [16]byte{}
	default:
		for at < end {
			at += copy(out[at:end], out[from:at])
		}
	}
}

func word(data []byte, at int) uint64 { return binary.LittleEndian.Uint64(data[at : at+8]) }
