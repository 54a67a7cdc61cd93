package picture

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/s1q/s1q/engine/internal/inputtest"
)

var defaults = Limits{Pixels: 1 << 26}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(t testing.TB, name string) []byte { return inputtest.Read(t, inputtest.Path(name)) }

// files lists the test data that a pattern matches, which must be some.
func files(t testing.TB, pattern string) []string {
	paths := must(filepath.Glob(inputtest.Path(pattern)))
	if len(paths) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return paths
}

func decodeOnly(data []byte) raster {
	e := must(Open([][]byte{data}, defaults))[0].encoded
	return e.orientation.upright(must(e.decode(func(raster) {})))
}

func (r raster) resize(width, height int) raster {
	return raster{width, height, newResizer(Size{r.width, r.height}, Size{width, height}).finish(r).Pixels}
}

func decode(data []byte, limits Limits) (*Picture, error) {
	opened, err := Open([][]byte{data}, limits)
	if err != nil {
		return nil, err
	}
	return opened[0].Decode()
}

func largestDifference(a, b []byte) (largest int) {
	for i := range a {
		largest = max(largest, abs(int(a[i])-int(b[i])))
	}
	return largest
}

func encodePNG(m image.Image) []byte {
	var file bytes.Buffer
	if err := png.Encode(&file, m); err != nil {
		panic(err)
	}
	return file.Bytes()
}

type summary struct {
	Width, Height int
	SHA256        string
}

func summarise(width, height int, pixels []byte) summary {
	return summary{width, height, fmt.Sprintf("%x", sha256.Sum256(pixels))}
}

func TestLosslessFilesEqualTheReference(t *testing.T) {
	checkPixels(t, "pictures/exact.jsonl", inputtest.Path(""))
}

func TestPngSuiteEqualsTheReference(t *testing.T) {
	checkPixels(t, "pictures/pngsuite.jsonl", inputtest.Outside(t, ""))
}

func checkPixels(t *testing.T, expectations, folder string) {
	type expected struct {
		File string
		summary
	}
	for _, want := range inputtest.Lines[expected](t, expectations) {
		p, err := decode(inputtest.Read(t, filepath.Join(folder, want.File)), defaults)
		if err != nil {
			t.Errorf("%s: %v", want.File, err)
		} else if got := summarise(p.Width, p.Height, p.Pixels); got != want.summary {
			t.Errorf("%s: got %v, want %v", want.File, got, want.summary)
		}
	}
}

func TestLossyFilesAreCloseToPillow(t *testing.T) {
	tolerances := map[string]int{".jpg": 3, ".webp": 1}
	for _, path := range files(t, "pictures/lossy/*") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			got := decodeOnly(inputtest.Read(t, path))
			want := decodeOnly(read(t, "pictures/lossy-decoded/"+filepath.Base(path)+".png"))
			if got.width != want.width || got.height != want.height {
				t.Fatalf("got %d×%d, want %d×%d", got.width, got.height, want.width, want.height)
			}
			worst := largestDifference(got.pixels, want.pixels)
			if t.Logf("within %d levels", worst); worst > tolerances[filepath.Ext(path)] {
				t.Fail()
			}
		})
	}
}

// noise mirrors the function of that name in tests/reference/pixel_expectations.py.
func noise(width, height int) raster {
	r := newRaster(width, height)
	for i := range r.pixels {
		mixed := uint32(i) * 2654435761
		r.pixels[i] = byte((mixed ^ mixed>>15) * 2246822519 >> 24)
	}
	return r
}

func TestResizingEqualsTheReference(t *testing.T) {
	type expected struct {
		From      [2]int
		MaxPixels int `json:"max_pixels"`
		Tokens    int `json:"max_soft_tokens"`
		summary
	}
	for _, want := range inputtest.Lines[expected](t, "pictures/noise.jsonl") {
		limits := Limits{MostArea: want.MaxPixels, Tokens: want.Tokens}
		size, _ := limits.fit(want.From[0], want.From[1])
		r := noise(want.From[0], want.From[1]).resize(size.Width, size.Height)
		if got := summarise(r.width, r.height, r.pixels); got != want.summary {
			t.Errorf("%v within %+v: got %v, want %v", want.From, limits, got, want.summary)
		}
	}
}

func TestPortableLoopsEqualTheVectorOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		source := noise(1+random.IntN(150), 1+random.IntN(150))
		wide, tall := newRaster(1+random.IntN(150), source.height), newRaster(source.width, 1+random.IntN(150))
		across, down := newFilter(source.width, wide.width), newFilter(source.height, tall.height)
		wide.fill(func(row []byte, y int) { across.across(row, source.row(y), 0) })
		tall.fill(func(row []byte, y int) { down.down(row, source.pixels[int(down.first[y])*source.stride():], y, 0) })
		for _, want := range []raster{wide, tall} {
			if !bytes.Equal(source.resize(want.width, want.height).pixels, want.pixels) {
				t.Fatalf("%d×%d to %d×%d differs", source.width, source.height, want.width, want.height)
			}
		}
	}
}

// Random filters over mostly zero bytes reach every shortcut, and the ways out of each.
func TestTheFastPNGPathEqualsTheStandardDecoder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 300 {
		colourType, pixelBytes := []byte{pngRGB, pngRGBA}[i%2], 3+i%2
		width, height, sparseness := 1+random.IntN(60), 1+random.IntN(20), 1+random.IntN(40)
		lines := make([]byte, height*(1+width*pixelBytes))
		for at := range lines {
			if at%(1+width*pixelBytes) == 0 {
				lines[at] = byte(random.IntN(filterPaeth + 1))
			} else if random.IntN(sparseness) == 0 {
				lines[at] = byte(random.IntN(256))
			}
		}
		data := craftPNG(width, height, colourType, lines)
		if want := must(flatten(must(png.Decode(bytes.NewReader(data))))); !bytes.Equal(decodeOnly(data).pixels, want.pixels) {
			t.Fatalf("file %d, of %d×%d pixels, differs", i, width, height)
		}
	}
}

func TestTheDigestFollowsThePixelsAndTheirShape(t *testing.T) {
	digestOf := func(m image.Image) [32]byte { return must(decode(encodePNG(m), defaults)).Digest }
	black := digestOf(image.NewGray(image.Rect(0, 0, 512, 256)))
	if black != digestOf(image.NewPaletted(image.Rect(0, 0, 512, 256), color.Palette{color.Black})) {
		t.Error("the same pixels in another file have another digest")
	}
	if black == digestOf(image.NewGray(image.Rect(0, 0, 256, 512))) {
		t.Error("another shape has the same digest")
	}
	speck := image.NewGray(image.Rect(0, 0, 512, 256))
	speck.Pix[len(speck.Pix)-1] = 1
	if black == digestOf(speck) {
		t.Error("another pixel gives the same digest")
	}
}

func TestTheSettingAndTheModelBoundTheTokens(t *testing.T) {
	data := read(t, "screens/builds-1920x1080.png")
	for limits, want := range map[Limits]int{
		{}: 2040, {ResizePixels: 1 << 20}: 1008, {MostArea: 1 << 20}: 1008, {LeastArea: 1 << 22}: 4128,
		{ResizePixels: 1 << 20, MostArea: 1 << 21}: 1008, {ResizePixels: 1 << 21, MostArea: 1 << 20}: 1008,
		{Tokens: 280}: 264, {Tokens: 1120}: 1100, {Tokens: 280, ResizePixels: 1 << 21}: 264, {Tokens: 1120, ResizePixels: 280 * 48 * 48}: 264,
	} {
		limits.Pixels = 1920 * 1080
		if got := must(Open([][]byte{data}, limits))[0].Tokens(); got != want {
			t.Errorf("within %+v: got %d tokens, want %d", limits, got, want)
		}
	}
}

func TestNoPictureHasMoreThanMostTokens(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	anyUpTo := func(bits int) int { return 1 + random.IntN(1<<(1+random.IntN(bits))) }
	for range 200_000 {
		width, height := anyUpTo(16), anyUpTo(13)
		if max(width, height) > maxAspectRatio*min(width, height) {
			continue
		}
		sometimes := func() int { return random.IntN(2) * anyUpTo(25) }
		limits := Limits{Pixels: width * height, ResizePixels: sometimes(), LeastArea: sometimes(), MostArea: sometimes()}
		limits.Tokens = random.IntN(2) * 70 << random.IntN(5)
		if _, grid := limits.fit(width, height); grid.Tokens() < 1 || grid.Tokens() > limits.MostTokens() {
			t.Fatalf("%d×%d within %+v has %d tokens, and the most is %d", width, height, limits, grid.Tokens(), limits.MostTokens())
		}
	}
}
