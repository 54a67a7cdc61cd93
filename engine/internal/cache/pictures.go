package cache

// Where an image's tokens see each other, no pass may end inside one. A pass may start there, though, and
// a snapshot may lie there: the pass that saved it had the whole image, whose digest is in the snapshot's key.
// So a pass that would end at a boundary inside an image ends with that image instead, and leaves its state
// at the boundary below. The next pass computes the tokens in between again, which are fewer than a block.
//
// An example: a prompt has two images of 1,120 tokens, at 5 and 1,127, and every boundary up to 2,240 lies
// inside one of them. Its first pass ends at 1,125, and saves at 1,088. The second starts there.

// imageAround returns the image that a pass would cut by ending after so many tokens.
func (i *Input) imageAround(tokens int) (_ Image, cuts bool) {
	for _, image := range i.Images {
		if i.WholeImages && image.Offset < tokens && tokens < image.end() {
			return image, true
		}
	}
	return Image{}, false
}

// lastEnd is the furthest that a pass can go, from a boundary, without passing a limit short of the prompt's end.
func (i *Input) lastEnd(from, limit int) int {
	for boundary := i.Grid.Floor(limit); boundary > from; {
		switch image, cuts := i.imageAround(boundary); {
		case !cuts:
			return boundary
		case image.end() <= limit:
			return image.end()
		default:
			boundary = i.Grid.Floor(image.Offset)
		}
	}
	return from
}

// Overrun counts the further tokens that the lease needs to finish an image that its next tokens would cut.
func (l *Lease) Overrun(tokens int) int {
	end := l.position() + tokens
	if image, cuts := l.input.imageAround(end); cuts && !l.input.Masked {
		return image.end() - end
	}
	return 0
}
