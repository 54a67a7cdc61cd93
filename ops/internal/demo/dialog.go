package demo

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"math/rand/v2"
)

const screenSide = 256

// dialogKind is what a dialog tells the user.
type dialogKind struct {
	name   string
	accent color.RGBA
}

var (
	failure  = dialogKind{"a red error dialog", color.RGBA{R: 210, G: 60, B: 50}}
	progress = dialogKind{"a blue dialog with a progress bar", color.RGBA{R: 50, G: 110, B: 220}}
	success  = dialogKind{"a green confirmation", color.RGBA{R: 50, G: 165, B: 90}}
)

// dialog is a picture of one kind. Its seed decides the size, the place and the shades.
type dialog struct {
	kind dialogKind
	seed uint64
}

// screenshot returns a PNG of a desktop, a panel, its title bar, two lines of text, and a
// progress bar or a button.
func (d dialog) screenshot() ([]byte, error) {
	p := painter{image.NewRGBA(image.Rect(0, 0, screenSide, screenSide)), rand.New(rand.NewPCG(d.seed, 0))}
	width, height := p.between(140, 220), p.between(100, 160)
	left, top := p.between(0, screenSide-width), p.between(0, screenSide-height)
	accent, paper, ink := p.near(d.kind.accent, 25), p.grey(230, 255), p.grey(60, 130)
	inner, foot := width-24, top+height-30

	p.box(0, 0, screenSide, screenSide, p.near(p.grey(30, 200), 12))
	p.box(left, top, width, height, paper)
	p.box(left, top, width, 28, accent)
	p.box(left+12, top+40, p.between(40, inner), 5, ink)
	p.box(left+12, top+52, p.between(40, inner), 5, ink)
	if d.kind == progress {
		p.box(left+12, foot, inner, 14, p.grey(190, 215))
		p.box(left+12, foot, p.between(10, inner), 14, accent)
	} else {
		p.box(left+width-68, foot, 56, 20, accent)
		p.box(left+width-56, foot+8, 32, 4, paper)
	}

	var file bytes.Buffer
	if err := png.Encode(&file, p.screen); err != nil {
		return nil, fmt.Errorf("draw a dialog: %w", err)
	}
	return file.Bytes(), nil
}

type painter struct {
	screen *image.RGBA
	random *rand.Rand
}

func (p painter) box(left, top, width, height int, shade color.RGBA) {
	shade.A = 255
	draw.Draw(p.screen, image.Rect(left, top, left+width, top+height), image.NewUniform(shade), image.Point{}, draw.Src)
}

func (p painter) between(least, most int) int { return least + p.random.IntN(most-least+1) }

func (p painter) grey(darkest, lightest int) color.RGBA {
	level := uint8(p.between(darkest, lightest))
	return color.RGBA{R: level, G: level, B: level}
}

func (p painter) near(shade color.RGBA, spread int) color.RGBA {
	shift := func(channel uint8) uint8 { return uint8(int(channel) + p.between(-spread, spread)) }
	return color.RGBA{R: shift(shade.R), G: shift(shade.G), B: shift(shade.B)}
}
