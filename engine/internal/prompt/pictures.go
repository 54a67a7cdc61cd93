package prompt

import (
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/internal/tokenizer"
)

// pictureTokens are the control tokens with which one kind of model is shown a picture.
type pictureTokens struct {
	// pad stands for each of a picture's tokens, between opening and closing. A template writes it once.
	opening, pad, closing string
	// padAlone says that templates leave the other two to the model's processor.
	padAlone bool
	// others stand for sound or video. Like the three, they are never read out of a sender's text.
	others []string
}

var (
	qwenPictures  = pictureTokens{opening: VisionStart, pad: ImagePad, closing: VisionEnd, others: []string{"<|vision_pad|>", "<|video_pad|>"}}
	gemmaPictures = pictureTokens{opening: "<|image>", pad: "<|image|>", closing: "<image|>", padAlone: true, others: []string{"<|audio|>", "<|video|>"}}
)

// NamesPicture reports whether a template's source has the pad of any kind of model.
func NamesPicture(source string) bool {
	return strings.Contains(source, "image_pad") || strings.Contains(source, gemmaPictures.pad)
}

func pictureTokensOf(t *tokenizer.Tokenizer) pictureTokens {
	lacks := func(token string) bool {
		_, has := t.Added(token)
		return !has
	}
	if slices.ContainsFunc(gemmaPictures.own(), lacks) {
		return qwenPictures
	}
	return gemmaPictures
}

func (p pictureTokens) own() []string { return []string{p.opening, p.pad, p.closing} }

// Pictures writes each of the job's, for a family that has no template.
func (w *Writer) Pictures() {
	for _, count := range w.job.imageTokens {
		w.framedPicture(count)
	}
}

// picture writes what a template's pad stands for.
func (w *Writer) picture(count int) {
	if w.format.pictures.padAlone {
		w.framedPicture(count)
	} else {
		w.pads(count)
	}
}

func (w *Writer) framedPicture(count int) {
	w.Control(w.format.pictures.opening)
	w.pads(count)
	w.Control(w.format.pictures.closing)
}

func (w *Writer) pads(count int) {
	w.ImageOffsets = append(w.ImageOffsets, len(w.Tokens))
	w.repeat(w.format.pictures.pad, count)
}
