package picture

import "golang.org/x/sys/cpu"

// acrossVector resamples the start of a row, and returns how many pixels it did.
func (f *filter) acrossVector(row, source []byte) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	// The loop reads and writes four bytes for a pixel, so it must stop short of both rows' last.
	count := len(f.first) - 1
	for count > 0 && (int(f.first[count-1])+f.taps)*channels == len(source) {
		count--
	}
	if count > 0 {
		acrossAVX2(&row[0], &source[0], &f.first[0], &f.weights[0], count, f.taps, f.precision, f.half())
	}
	return count
}

// downVector makes the start of row y, and returns how many bytes it did.
func (f *filter) downVector(row, rows []byte, y int) int {
	count := len(row) &^ 31
	if !cpu.X86.HasAVX2 || count == 0 {
		return 0
	}
	downAVX2(&row[0], &rows[0], &f.window(y)[0], count, len(row), f.taps, f.precision, f.half())
	return count
}

//go:noescape
func acrossAVX2(row, source *byte, first, weights *int32, count, taps, precision int, half int32)

//go:noescape
func downAVX2(row, rows *byte, weights *int32, count, stride, taps, precision int, half int32)
