package picture

// Original is the picture's size before it is resized, the right way up.
func (f *File) Original() Size {
	width, height := f.encoded.orientation.uprightSize(f.encoded.width, f.encoded.height)
	return Size{width, height}
}
