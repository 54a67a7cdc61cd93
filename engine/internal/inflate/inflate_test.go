package inflate

import (
	"bytes"
	"compress/flate"
	"io"
	"math/rand/v2"
	"testing"
)

// inflateInSteps keeps only the window between steps.
func inflateInSteps(stream []byte, size, step int) (all []byte, err error) {
	f := New(stream)
	for len(all) < size && err == nil {
		window := all[max(0, len(all)-WindowBytes):]
		out := append(bytes.Clone(window), bytes.Repeat([]byte{0xaa}, min(step, size-len(all)))...)
		err = f.Fill(out, len(window))
		all = append(all, out[len(window):]...)
	}
	return all, err
}

func deflated(data []byte, level int) []byte {
	var stream bytes.Buffer
	w := must(flate.NewWriter(&stream, level))
	must(w.Write(data[:len(data)/2]))
	must(0, w.Flush())
	must(w.Write(data[len(data)/2:]))
	must(0, w.Close())
	return stream.Bytes()
}

// patchwork has runs, matches at every distance, and bytes so rare that their codes are long.
func patchwork(random *rand.Rand, size int) []byte {
	data := []byte{1}
	for len(data) < size {
		switch distance := 1 + random.IntN(min(len(data), 1<<random.IntN(16))); random.IntN(8) {
		case 0:
			data = append(data, make([]byte, random.IntN(600))...)
		case 1, 2:
			for range random.IntN(1 << random.IntN(10)) {
				data = append(data, data[len(data)-distance])
			}
		default:
			for range 20 {
				data = append(data, byte(6*random.ExpFloat64()))
			}
		}
	}
	return data[:size]
}

func agreeWithTheLibrary(t *testing.T, stream []byte, size, step int) {
	t.Helper()
	want := make([]byte, size)
	// The library stops a few bits early at the end of its input, so it gets some spare.
	_, refused := io.ReadFull(flate.NewReader(bytes.NewReader(append(bytes.Clone(stream), 0, 0, 0, 0))), want)
	got, err := inflateInSteps(stream, size, step)
	if err == nil && (refused != nil || !bytes.Equal(got, want)) {
		t.Fatalf("we read %x otherwise than the library: %v", stream, refused)
	}
	if _, refused = io.ReadFull(flate.NewReader(bytes.NewReader(stream)), want); err != nil && refused == nil {
		t.Fatalf("the library reads %x, but we do not: %v", stream, err)
	}
}

func TestInflatingGivesWhatWasDeflated(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{1, 40, 3000, 300_000} {
		for _, level := range []int{flate.HuffmanOnly, flate.NoCompression, flate.BestSpeed, flate.BestCompression} {
			data := patchwork(random, size)
			stream := deflated(data, level)
			if got, err := inflateInSteps(stream, size, 1+size/37); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes at level %d: got other bytes, or %v", size, level, err)
			}
			if _, err := inflateInSteps(stream, size+1, size); err == nil {
				t.Errorf("%d bytes at level %d gave one more", size, level)
			}
		}
	}
}

func TestADamagedStreamIsReadAsTheLibraryReadsIt(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 20 {
		size := 1 + random.IntN(1<<random.IntN(14))
		whole := deflated(patchwork(random, size), random.IntN(10))
		for range 100 {
			stream := bytes.Clone(whole)
			stream[random.IntN(min(len(stream), 1<<random.IntN(12)))] ^= 1 << random.IntN(8)
			agreeWithTheLibrary(t, stream, size, 500)
			agreeWithTheLibrary(t, whole[:random.IntN(len(whole))], size, 500)
		}
	}
}

func FuzzInflate(f *testing.F) {
	for level := range 3 {
		f.Add(deflated(patchwork(rand.New(rand.NewPCG(5, 6)), 30<<(3*level)), 4*level), uint16(30<<(3*level)))
	}
	f.Fuzz(func(t *testing.T, stream []byte, size uint16) { agreeWithTheLibrary(t, stream, int(size), 1000) })
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
