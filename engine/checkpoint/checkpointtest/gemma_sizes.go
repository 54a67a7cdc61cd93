package checkpointtest

// Gemma is the shape of a Gemma 4. It is apart from package architecture, and lists its own tensors,
// so that a test can tell when that package misreads a checkpoint.
type Gemma struct {
	Vocabulary, Hidden, MLP            int
	Layers, GlobalEvery, Window        int
	QueryHeads, KVHeads, GlobalKVHeads int
	HeadSize, GlobalHeadSize           int
	PerLayerWidth, SharingLayers       int
	SoftCap                            float64
	KeysAreValues, DoubleMLP           bool
	OpenPictures                       bool // a picture's tokens see each other
	Tower                              GemmaTower
	PictureTokens                      int    // the processor's budget
	PictureIDs                         [3]int // a picture's start, each of its tokens, and its end
	Adapted                            string // the modules that its adapter updates in the language model
	AdaptedTower                       bool
	TextOnly                           bool // the layout of a ForCausalLM, with the same language model
	Leftovers                          bool // unused tensors, as Google's files have
}

// GemmaTower has no Depth in the 12B, which only embeds patches.
type GemmaTower struct {
	Depth, Width, MLP, Heads, Positions int
	Standardized, Clipped               bool
}

// Gemma31B is the shape of Gemma 4 31B.
func Gemma31B() Gemma {
	return Gemma{
		Vocabulary: 262144, Hidden: 5376, MLP: 21504, Layers: 60, GlobalEvery: 6, Window: 1024,
		QueryHeads: 32, KVHeads: 16, GlobalKVHeads: 4, HeadSize: 256, GlobalHeadSize: 512,
		SoftCap: 30, KeysAreValues: true, OpenPictures: true,
		Tower:         GemmaTower{Depth: 27, Width: 1152, MLP: 4304, Heads: 16, Positions: 10240, Standardized: true},
		PictureTokens: 280, PictureIDs: [3]int{255999, 258880, 258882}, Adapted: Usual, AdaptedTower: true,
	}
}

// Gemma12B is the shape of Gemma 4 12B.
func Gemma12B() Gemma {
	g := Gemma31B()
	g.Hidden, g.MLP, g.Layers, g.QueryHeads, g.KVHeads, g.GlobalKVHeads = 3840, 15360, 48, 16, 8, 1
	g.Tower = GemmaTower{Width: 3840, Positions: 1120}
	return g
}

// GemmaE4B is the shape of Gemma 4 E4B.
func GemmaE4B() Gemma {
	g := Gemma31B()
	g.Hidden, g.MLP, g.Layers, g.Window, g.QueryHeads, g.KVHeads, g.GlobalKVHeads = 2560, 10240, 42, 512, 8, 2, 2
	g.KeysAreValues, g.OpenPictures, g.PerLayerWidth, g.SharingLayers = false, false, 256, 18
	g.Tower = GemmaTower{Depth: 16, Width: 768, MLP: 3072, Heads: 12, Positions: 10240, Clipped: true}
	return g
}

// GemmaE2B is the shape of Gemma 4 E2B.
func GemmaE2B() Gemma {
	g := GemmaE4B()
	g.Hidden, g.MLP, g.Layers, g.GlobalEvery, g.KVHeads, g.GlobalKVHeads = 1536, 6144, 35, 5, 1, 1
	g.SharingLayers, g.DoubleMLP = 20, true
	return g
}

// smallPictureIDs are those of the tokenizer in tests/testdata/chat/gemma.
var smallPictureIDs = [3]int{5, 6, 7}

// SmallGemma has a quick model of each shape. Two keep the real heads. One window is shorter than a
// picture, and only one is a whole number of blocks. The soft cap is so low that it shows in bf16.
func SmallGemma() map[string]Gemma {
	shrunk := func(g Gemma, hidden, layers, globalEvery, window int) Gemma {
		g.Hidden, g.Layers, g.GlobalEvery, g.Window = hidden, layers, globalEvery, window
		g.Vocabulary, g.MLP, g.SoftCap, g.PictureTokens, g.PictureIDs = 2048, 384, 4, 70, smallPictureIDs
		g.PerLayerWidth, g.Tower.Depth, g.Tower.Positions = min(g.PerLayerWidth, 128), min(g.Tower.Depth, 2), min(g.Tower.Positions, 3360)
		g.Tower.Width, g.Tower.MLP, g.Tower.Heads = 128, 256, 2
		return g
	}
	large, unified := shrunk(Gemma31B(), 128, 4, 2, 80), shrunk(Gemma12B(), 256, 6, 3, 48)
	e4b, e2b := shrunk(GemmaE4B(), 256, 6, 3, 128), shrunk(GemmaE2B(), 128, 6, 2, 100)
	large.QueryHeads, large.KVHeads, large.GlobalKVHeads, large.Tower.Width, large.Tower.MLP = 4, 2, 1, 144, 208
	unified.QueryHeads, unified.KVHeads, unified.HeadSize, unified.GlobalHeadSize = 4, 2, 64, 128
	e4b.QueryHeads, e4b.HeadSize, e4b.GlobalHeadSize, e4b.SharingLayers = 4, 64, 128, 2
	e2b.QueryHeads, e2b.MLP, e2b.SharingLayers = 2, 256, 3
	e2b.Adapted += `|per_layer_(input_gate|projection|model_projection)`
	return map[string]Gemma{"31b": large, "12b": unified, "e4b": e4b, "e2b": e2b}
}
