package picture

// bitReader reads a JPEG scan's coded data. At a marker or the end, it reads zeros.
type bitReader struct {
	data    []byte
	current byte
	left    int
}

func (r *bitReader) read(count int) (value int) {
	for range count {
		if r.left == 0 {
			r.current, r.left = r.nextByte(), 8
		}
		r.left--
		value = value<<1 | int(r.current>>r.left&1)
	}
	return value
}

func (r *bitReader) nextByte() (b byte) {
	switch {
	case len(r.data) > 0 && r.data[0] != 0xff:
		b, r.data = r.data[0], r.data[1:]
	case len(r.data) > 1 && r.data[1] == 0:
		b, r.data = 0xff, r.data[2:]
	}
	return b
}

// restart goes on after the next restart marker.
func (r *bitReader) restart() {
	for r.left = 0; len(r.data) > 1; r.data = r.data[1:] {
		if r.data[0] == 0xff && firstRestart <= r.data[1] && r.data[1] < startOfImage {
			r.data = r.data[2:]
			return
		}
	}
}

// readDC returns a block's next bit if the scan refines, and else its difference from the last block.
func (r *bitReader) readDC(table []byte, refines bool) int {
	if refines {
		return r.read(1)
	}
	size := r.readSymbol(table)
	difference := r.read(size)
	if size > 0 && difference>>(size-1) == 0 {
		difference -= 1<<size - 1
	}
	return difference
}

// readSymbol relies on the codes of each length being consecutive, and following the shorter ones.
func (r *bitReader) readSymbol(table []byte) int {
	offset, symbols := 0, table[longestCode:]
	for _, count := range table[:longestCode] {
		if offset = offset<<1 | r.read(1); offset < int(count) {
			return int(symbols[offset])
		}
		offset, symbols = offset-int(count), symbols[count:]
	}
	return 0
}

// bitWriter writes a JPEG scan's coded data.
type bitWriter struct {
	data    []byte
	current byte
	count   int
}

// write takes the lowest bits of value.
func (w *bitWriter) write(value, count int) {
	for bit := count - 1; bit >= 0; bit-- {
		w.current, w.count = w.current<<1|byte(value>>bit&1), (w.count+1)%8
		if w.count > 0 {
			continue
		}
		if w.data = append(w.data, w.current); w.current == 0xff {
			w.data = append(w.data, 0)
		}
	}
}
