package bench

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"image/png"

	"golang.org/x/image/font"
	"golang.org/x/image/font/basicfont"
	"golang.org/x/image/math/fixed"
)

// screenshot is a PNG file of a page of cards with text on them.
func (w writer) screenshot(width, height int) []byte {
	const cardWidth, cardHeight, margin, lineHeight = 320, 144, 12, 18
	page := image.NewRGBA(image.Rect(0, 0, width, height))
	draw.Draw(page, page.Bounds(), image.White, image.Point{}, draw.Src)
	pen := font.Drawer{Dst: page, Src: image.Black, Face: basicfont.Face7x13}
	pale := func() uint8 { return uint8(200 + w.IntN(56)) }
	for top := 0; top < height; top += cardHeight {
		for left := 0; left < width; left += cardWidth {
			card := image.Rect(left, top, left+cardWidth, top+cardHeight).Inset(margin)
			draw.Draw(page, card, image.NewUniform(color.RGBA{R: pale(), G: pale(), B: pale(), A: 255}), image.Point{}, draw.Src)
			for y := card.Min.Y + lineHeight; y < card.Max.Y; y += lineHeight {
				pen.Dot = fixed.P(card.Min.X+margin, y)
				pen.DrawString(w.words(1 + w.IntN(4)))
			}
		}
	}
	var file bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&file, page); err != nil {
		panic(err) // it fails only for an empty image or a failing writer
	}
	return file.Bytes()
}
