package batch

import (
	"errors"
	"fmt"
	"hash/maphash"
	"reflect"
	"slices"

	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/cache"
)

const (
	block      = device.BlockTokens
	towerSteps = 6
	layers     = 32
)

var seed = maphash.MakeSeed()

func mix(a, b uint64) uint64 {
	return maphash.Comparable(seed, [2]uint64{a, b})
}

type symbolicAdapter struct {
	number, slots int
}

func (a symbolicAdapter) Slots() int { return a.slots }

func (symbolicAdapter) HasReadOut() bool { return false }

// adapters starts with the base model. The last two take several slots.
var adapters = func() []Adapter {
	all := []Adapter{{}}
	for i, slots := range []int{1, 1, 1, 1, 1, 1, 2, 3} {
		all = append(all, Adapter{symbolicAdapter{i + 1, slots}, [32]byte{byte(i + 1)}})
	}
	return all
}()

// symbolic is a device whose memory holds a hash of what it was computed from. It refuses a
// batch that breaks the rules of package device, or reads anything but its own prefix.
type symbolic struct {
	capacity            device.Capacity
	pages, states, rows []uint64
	layers              int
	wholeImages         bool
	// after is set for a model with no recurrent state. It has the page that each page was computed after.
	after     map[uint64]uint64
	residents device.Residents
	paused    [device.Tracks]device.ImageBatch

	pausedPrompts [device.Tracks]device.Batch
	pausedInputs  [device.Tracks][]uint64

	host       []uint64
	hostIsFull bool
	afterCopy  func(device.Copy)
	copyErr    error

	copies  []device.Copy
	batches [][]device.Sequence
	towers  []device.ImageBatch
	tokens  int
}

func newSymbolic(config Config) *symbolic {
	pools := config.Pools
	var after map[uint64]uint64
	if config.Stateless {
		after = map[uint64]uint64{}
	}
	config.Capacity.Tokens = max(config.Capacity.Tokens, config.PicturePass)
	return &symbolic{
		wholeImages: config.PicturePass > 0, after: after, capacity: config.Capacity, layers: config.Layers, residents: device.NewResidents(config.Capacity.Slots),
		pages: make([]uint64, pools.Pages), states: make([]uint64, pools.States), rows: make([]uint64, pools.FeatureRows),
	}
}

func (d *symbolic) Place(adapter device.Adapter, slots []device.Slot) error {
	return d.residents.Place(adapter, slots)
}

// number fails for an adapter that is not in its slots.
func (d *symbolic) number(adapter device.Adapter) (uint64, error) {
	_, err := d.residents.SlotsOf(adapter)
	known, _ := adapter.(symbolicAdapter)
	return uint64(known.number), err
}

func feature(adapter uint64, pixels []byte, token int) uint64 {
	return mix(maphash.Bytes(seed, pixels)+adapter, uint64(token))
}

func outputsOf(hash uint64) []float32 {
	return []float32{float32(hash & 0xffffff), float32(hash >> 40)}
}

// absorb takes one token. A short block's end changes the result, as it changes a device's sums.
func absorb(hash, input uint64, end int, grid device.Grid) uint64 {
	if end == grid.Restart && end%block != 0 {
		input++
	}
	return mix(hash, input)
}

// lookAhead makes every row of a masked prompt depend on all of its state block.
func lookAhead(hash uint64, state []uint64) uint64 {
	for _, input := range state {
		hash = mix(hash, input)
	}
	return hash
}

// seeAhead makes each token of an image depend on all the later ones.
func seeAhead(image []uint64) {
	for i := len(image) - 2; i >= 0; i-- {
		image[i] = mix(image[i], image[i+1])
	}
}

// expected is what the prompt gives alone and cold.
func expected(prompt cache.Input) (outputs [][]float32) {
	hash, inputs := uint64(prompt.Adapter[0]), make([]uint64, len(prompt.Tokens))
	for i, token := range prompt.Tokens {
		inputs[i] = uint64(token)
		for _, image := range prompt.Images {
			if i >= image.Offset && i < image.Offset+image.Tokens {
				inputs[i] = feature(hash, image.Digest[:], i-image.Offset)
			}
		}
	}
	for _, image := range prompt.Images {
		if prompt.WholeImages {
			seeAhead(inputs[image.Offset:][:image.Tokens])
		}
	}
	if prompt.Masked {
		hash = lookAhead(hash, inputs[:prompt.Grid.Restart])
	}
	for i, input := range inputs {
		hash = absorb(hash, input, i+1, prompt.Grid)
		if slices.Contains(prompt.Reads, i) || prompt.Reads == nil && i == len(prompt.Tokens)-1 {
			outputs = append(outputs, outputsOf(hash))
		}
	}
	return outputs
}

func (d *symbolic) Run(batch *device.Batch) (outputs [][]float32, _ error) {
	if d.capacity.BothWays {
		return d.runWhole(batch)
	}
	if err := d.check(batch); err != nil {
		return nil, err
	}
	if last, err := d.pause(batch); !last {
		return nil, err
	}
	for _, s := range batch.Sequences {
		rows, err := d.runSequence(s, batch.Steps)
		if err != nil {
			return nil, err
		}
		outputs, d.tokens = append(outputs, rows...), d.tokens+len(s.Tokens)
	}
	return outputs, nil
}

func (d *symbolic) runSequence(s device.Sequence, steps device.Steps) (outputs [][]float32, _ error) {
	hash, err := d.number(s.Adapter)
	if err != nil {
		return nil, err
	}
	var pages uint64
	earlier, inputs := s.Pages[:s.Grid.Block(s.Start)], d.inputs(s, steps)
	for i, page := range earlier {
		if pages = mix(pages, d.pages[page]); d.after != nil && i > 0 && d.after[d.pages[page]] != d.pages[earlier[i-1]] {
			return nil, errors.New("a page does not go with the one before it")
		}
	}
	switch {
	case s.Start > 0 && d.after == nil && d.states[s.Resume] != pages:
		return nil, errors.New("a state does not go with its pages")
	case s.Start > 0:
		hash = d.pages[earlier[len(earlier)-1]]
	case d.capacity.BlockMask:
		hash = lookAhead(hash, inputs[:s.Grid.Restart])
	}
	for number, tokens := range s.Blocks() {
		for token := tokens.From; token < tokens.To; token++ {
			if hash = absorb(hash, inputs[token-s.Start], token+1, s.Grid); slices.Contains(s.Reads, token-s.Start) {
				outputs = append(outputs, outputsOf(hash))
			}
		}
		if d.pages[s.Pages[number]], pages = hash, mix(pages, hash); d.after != nil && number > 0 {
			d.after[hash] = d.pages[s.Pages[number-1]]
		}
		if at := slices.IndexFunc(s.Saves, func(save device.Save) bool { return save.Boundary == tokens.To }); at >= 0 {
			d.states[s.Saves[at].State] = pages
		}
	}
	return outputs, nil
}

// inputs are embedded before the first layer, so a paused batch needs its feature rows no longer.
func (d *symbolic) inputs(s device.Sequence, steps device.Steps) []uint64 {
	if steps.From > 0 {
		return d.pausedInputs[steps.Track]
	}
	inputs := make([]uint64, len(s.Tokens))
	for i, token := range s.Tokens {
		inputs[i] = uint64(token)
	}
	first := 0 // of the runs that touch
	for i, run := range s.Images {
		copy(inputs[run.Offset:], d.rows[run.First:][:run.Count])
		if end := run.Offset + run.Count; d.wholeImages && (i == len(s.Images)-1 || s.Images[i+1].Offset > end) {
			seeAhead(inputs[s.Images[first].Offset:end])
			first = i + 1
		}
	}
	return inputs
}

// check lets a sequence read what an earlier one writes, but not what a later one does.
func (d *symbolic) check(batch *device.Batch) error {
	used := map[any]bool{}
	for _, s := range batch.Sequences {
		if len(s.Positions) != len(s.Tokens) || len(s.Pages) != s.Grid.Blocks(s.End()) {
			return fmt.Errorf("a misshapen sequence from %d to %d", s.Start, s.End())
		}
		used[s.Resume] = used[s.Resume] || s.Start > 0
		var writes []any
		for i, page := range s.Pages {
			if i < s.Grid.Block(s.Start) {
				used[page] = true
			} else {
				writes = append(writes, page)
			}
		}
		for i, save := range s.Saves {
			if writes = append(writes, save.State); i > 0 && save.Boundary <= s.Saves[i-1].Boundary {
				return fmt.Errorf("a sequence from %d to %d saves at %v", s.Start, s.End(), s.Saves)
			}
		}
		for _, entry := range writes {
			if used[entry] {
				return fmt.Errorf("%T %v is written after it was used in the same batch", entry, entry)
			}
			used[entry] = true
		}
	}
	return d.capacity.Check(batch)
}

func (d *symbolic) RunTower(batch *device.ImageBatch) error {
	patches := 0
	for _, image := range batch.Images {
		adapter, err := d.number(image.Adapter)
		if err != nil {
			return err
		}
		patches += image.Patches()
		for token, row := range image.Features {
			if d.rows[row] = 0; batch.Steps.To == towerSteps {
				d.rows[row] = feature(adapter, image.Pixels, token)
			}
		}
	}
	paused := &d.paused[batch.Steps.Track]
	resumes := batch.Steps.From == paused.Steps.To && reflect.DeepEqual(batch.Images, paused.Images)
	if batch.Steps.From != 0 && !resumes || patches > d.capacity.OnTrack(batch.Steps.Track).Patches || len(batch.Images) > d.capacity.Images {
		return fmt.Errorf("steps %v of %d patches in %d images", batch.Steps, patches, len(batch.Images))
	}
	*paused = *batch
	d.towers = append(d.towers, *batch)
	return nil
}
