//go:build cgo && linux

package cuda

// #include "abi.h"
import "C"

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/s1q/s1q/engine/device"
)

// Every candidate is timed once. The few that come within a margin of the fastest are timed again.
const (
	finalists, finalistMargin = 4, 1.15
	timedRuns                 = 5
	// Among short products that are timed this close, the first listed tends to be the fastest inside a pass.
	closeMicroseconds = 1
)

// surveyed is a product that a pass uses, with the weights of its first use.
type surveyed struct {
	product C.S1qProduct
	kind    device.Rows
	rows    []int
}

type surveyor func(kind device.Rows, m *matrix, product C.S1qProduct)

// survey walks the passes of each merged adapter without launching anything.
func (d *Device) survey(merged []device.Adapter, language, tower func(device.Ops), visit surveyor) {
	walk := func(p *pass, model func(device.Ops)) {
		p.surveyor = visit
		model(p)
	}
	around := d.aroundKernel
	d.aroundKernel = func(string, func()) {}
	for _, adapter := range merged {
		walk(d.languagePass(adapter, d.text.sizes[0]), language)
		if tower != nil {
			walk(d.towerPass(adapter, paddedPatches(1, d.capacity)), tower)
		}
	}
	d.aroundKernel = around
}

func (d *Device) surveyProducts(merged []device.Adapter, language, tower func(device.Ops)) map[productShape]surveyed {
	found := map[productShape]surveyed{}
	d.survey(merged, language, tower, func(kind device.Rows, _ *matrix, product C.S1qProduct) {
		found[shapeOf(kind, product)] = surveyed{product, kind, timedRows(kind, d.capacity)}
	})
	return found
}

// selectAlgorithms takes saved choices where they still agree bit for bit, and times the rest.
func (d *Device) selectAlgorithms(products map[productShape]surveyed) {
	log, folder, started := d.options.Log, d.options.SelectionDir, time.Now()
	if folder != "" {
		saved, err := loadSelection(folder, d.setup())
		if err != nil {
			log.Warn().Err(err).Msg("saved product algorithms refused")
		}
		maps.Copy(d.algorithms, saved)
	}
	timed := 0
	for shape, use := range products {
		if d.rehearsing() {
			use.rows = use.rows[len(use.rows)-1:] // the largest takes the most memory
		}
		trial := d.newTrial(use)
		if !trial.allAgree(d.algorithms[shape]) {
			d.algorithms[shape] = trial.selectAll(shape)
			timed++
		}
		trial.close()
	}
	log.Debug().Int("shapes", len(products)).Int("timed", timed).Dur("took", time.Since(started)).Msg("product algorithms agree bit for bit")
	if timed > 0 && folder != "" && d.err == nil {
		if err := saveSelection(folder, d.setup(), d.algorithms); err != nil {
			log.Warn().Err(err).Msg("product algorithms could not be saved, so the next start will time them again")
		}
	}
	d.checkUntimedSizes(products)
}

// trial runs one product on made-up rows that repeat, so that every row of every result can be
// compared with the same few expected rows.
type trial struct {
	*Device
	surveyed
	expected C.S1qRows
	differs  address // a flag for each check
	filler   address // larger than L2
}

func (d *Device) newTrial(use surveyed) *trial {
	most, p := slices.Max(use.rows), &use.product
	p.in = d.allocateRows(most, int(p.weights.width), int(p.in.stride))
	p.out = d.allocateRows(most, int(p.out.width), int(p.out.stride))
	if inFP8(*p) {
		p.fp8_in = d.allocateFP8(most, int(p.weights.width))
	}
	return d.trialOn(use, most)
}

// trialOn uses the product's own buffers, of which it fills so many rows.
func (d *Device) trialOn(use surveyed, rows int) *trial {
	out := use.product.out
	t := &trial{Device: d, surveyed: use, differs: d.allocate(checksAtOnce * sizeOf[int32]())}
	t.expected = d.allocateRows(C.S1Q_TRIAL_PERIOD, int(out.width), int(out.stride))
	t.fillInput(rows)
	return t
}

func (t *trial) close() {
	for _, held := range []address{t.product.in.data, t.product.fp8_in.codes, t.product.out.data, t.expected.data, t.differs, t.filler} {
		t.free(held)
	}
}

// spanned is the bytes from the first of so many rows to the end of the last, which may be a window's.
func spanned(rows C.S1qRows, count int) int {
	return ((count-1)*int(rows.stride) + int(rows.width)) * bf16Bytes
}

func (t *trial) fillInput(rows int) {
	call(t.Device, &entry.fill_trial, &C.S1qTrial{values: t.product.in, rows: C.int32_t(rows)})
	if inFP8(t.product) {
		call(t.Device, &entry.quantize, &C.S1qQuantize{out: t.product.fp8_in, in: t.product.in, rows: C.int32_t(rows)})
	}
}

func (t *trial) run(a algorithm) {
	product := t.product
	product.rows, product.algorithm, product.beside = C.int32_t(a.Rows), a.toC(), 0
	call(t.Device, &entry.product, &product)
}

// trust makes an algorithm's result the one that the others must equal.
func (t *trial) trust(a algorithm) {
	t.run(a)
	t.queueCopy(t.expected.data, t.product.out.data, C.S1Q_TRIAL_PERIOD*int(t.expected.stride)*bf16Bytes)
}

const checksAtOnce = 32

// agreeing keeps the algorithms that run, and give the expected bits. It seldom waits for the card, since
// on one that is shared each wait costs a turn of every other process.
func (t *trial) agreeing(all ...algorithm) (kept []algorithm) {
	for some := range slices.Chunk(all, checksAtOnce) {
		t.fill(t.differs, checksAtOnce*sizeOf[int32](), 0)
		failures := make([]error, len(some))
		for i, a := range some {
			failures[i] = t.attempt(func() {
				t.fill(t.product.out.data, spanned(t.product.out, a.Rows), poisonByte)
				t.run(a)
				call(t.Device, &entry.compare_trial, &C.S1qTrial{
					values: t.product.out, expected: t.expected, differs: t.differs + address(i*sizeOf[int32]()), rows: C.int32_t(a.Rows),
				})
			})
		}
		for i, differs := range download[int32](t.Device, t.differs, len(some)) {
			if t.err == nil && failures[i] == nil && differs == 0 {
				kept = append(kept, some[i])
			}
		}
	}
	return kept
}

// candidates lists the algorithms to try at this many rows, cuBLASLt's favourite first.
func (t *trial) candidates(rows int) []algorithm {
	query := C.S1qCandidates{product: t.product}
	query.product.rows = C.int32_t(rows)
	if t.attempt(func() { call(t.Device, &entry.product_candidates, &query) }) != nil {
		return nil
	}
	var found []algorithm
	for _, candidate := range query.candidates[:query.count] {
		found = append(found, algorithmFromC(candidate, rows))
	}
	return found
}

// standard is the algorithm whose bits all others must give. It comes from cuBLASLt's own
// ranking and not from timing, so that two workers on like cards settle on the same bits.
func (t *trial) standard() (algorithm, bool) {
	candidates := t.candidates(slices.Max(t.rows))
	if len(candidates) == 0 {
		return algorithm{}, false
	}
	t.trust(candidates[0])
	return candidates[0], true
}

func (t *trial) allAgree(saved []algorithm) bool {
	if !slices.EqualFunc(saved, t.rows, func(a algorithm, rows int) bool { return a.Rows == rows }) {
		return false
	}
	_, found := t.standard()
	return found && len(t.agreeing(saved...)) == len(saved)
}

func (t *trial) selectAll(shape productShape) []algorithm {
	t.filler = t.allocate(2 * int(t.card.cache_bytes))
	fallback, found := t.standard()
	var chosen []algorithm
	for _, rows := range t.rows {
		// The standard algorithm is always in the running, for cards where no other agrees.
		fallback.Rows = rows
		candidates := t.candidates(rows)
		if !slices.Contains(candidates, fallback) {
			candidates = append(candidates, fallback)
		}
		best, ok := t.fastest(candidates)
		if !found || !ok {
			t.fail(fmt.Errorf("no algorithm for the product %s gives the same bits at %d rows as at other sizes", shape, rows))
			return nil
		}
		chosen = append(chosen, best)
	}
	return chosen
}

func (t *trial) fastest(candidates []algorithm) (algorithm, bool) {
	ranked := t.agreeing(candidates...)
	if ranked == nil {
		return algorithm{}, false
	}
	favourite := ranked[0]
	times, near := t.rank(ranked, 1), 1
	for near < min(len(ranked), finalists) && times[ranked[near]] < finalistMargin*times[ranked[0]] {
		near++
	}
	if near > 1 {
		maps.Copy(times, t.rank(ranked[:near], timedRuns))
	}
	if favourite.Rows <= C.S1Q_SHORT_ROWS && times[favourite] < times[ranked[0]]+closeMicroseconds {
		return favourite, true
	}
	return ranked[0], true
}

// rank sorts algorithms by their median time as a pass meets the product: weights in memory, activations in L2.
func (t *trial) rank(all []algorithm, runs int) map[algorithm]float64 {
	watches := map[algorithm][]func() float64{}
	for range runs {
		for _, a := range all {
			call(t.Device, &entry.flush_cache, &C.S1qMemory{address: t.filler, bytes: 2 * t.card.cache_bytes})
			t.fillInput(a.Rows)
			watches[a] = append(watches[a], t.stopwatch(func() { t.run(a) }))
		}
	}
	medians := map[algorithm]float64{}
	for a, own := range watches {
		var times []float64
		for _, watch := range own {
			times = append(times, watch())
		}
		slices.Sort(times)
		medians[a] = times[len(times)/2]
	}
	slices.SortStableFunc(all, func(a, b algorithm) int { return cmp.Compare(medians[a], medians[b]) })
	return medians
}
