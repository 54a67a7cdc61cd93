package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/model"
	"github.com/s1q/s1q/messages"
)

func (e *Engine) load() error {
	source, err := e.openSource()
	if err != nil {
		return err
	}
	for _, warning := range source.Warnings {
		e.options.Log.Warn().Msg(warning)
	}
	if unfit := source.Config.UnfitVision; unfit != nil {
		e.options.Log.Warn().Msg("the vision tower is not used, so only text jobs are answered: " + unfit.Error())
	}
	names := newNamer(e.options, source)
	err = e.loadModel(source, names)
	if err == nil && e.options.ExtraAdapters != nil {
		if err = e.serveExtras(source, names); err == nil {
			return nil // they keep the source open
		}
	}
	return errors.Join(err, source.Close())
}

func (e *Engine) openSource() (*checkpoint.Checkpoint, error) {
	source, err := e.options.family.Form.Open(e.options.Checkpoint)
	if err != nil {
		return nil, err
	}
	if source.Config = e.options.follow(source.Config); e.options.family.BothWays && source.Config.Layout().Window.Layers > 0 {
		return nil, errors.Join(errors.New("the model attends both ways in every layer, which s1q does not support with a sliding window"), source.Close())
	}
	return source, nil
}

// loadModel loads the tokenizer, and works out the model's name, beside the weights.
func (e *Engine) loadModel(source *checkpoint.Checkpoint, names *namer) error {
	waitForReadOut := sync.OnceValues(func() (model.ReadOut, error) {
		if err := e.loadTokenizer(source.Config.Vocabulary); err != nil {
			return model.ReadOut{}, err
		}
		return e.examiner.ReadOut(), nil
	})
	var loading sync.WaitGroup
	defer loading.Wait()
	loading.Go(func() { _, _ = waitForReadOut() })
	waitForName := sync.OnceValues(names.firstName)
	loading.Go(func() { _, _ = waitForName() })

	parts, err := e.openParts(source)
	if err != nil {
		return err
	}
	plan, err := e.planMemory(parts)
	if err != nil {
		return err
	}
	e.logPlan(plan)
	e.device.Arrange(plan.choices.Arrangement)
	if e.model, e.memory, err = e.place(e.device, parts, plan, waitForReadOut); err != nil {
		return err
	}
	finishName, err := waitForName()
	if err != nil {
		return err
	}
	named, err := finishName()
	if err != nil {
		return err
	}
	e.menu.Store(newMenu(e.firstModel(named, parts.places), nil, nil))
	return nil
}

// parts is a model's files, opened and not yet read.
type parts struct {
	source   *checkpoint.Checkpoint
	adapters []checkpoint.Adapter
	places   map[messages.Kind]int // of each kind's adapter
}

func (e *Engine) openParts(source *checkpoint.Checkpoint) (parts, error) {
	adapters, places, err := e.openAdapters(source)
	return parts{source, adapters, places}, err
}

// standInReadOut is as large as the real one, and spares a rehearsal the wait for the tokenizer.
func (e *Engine) standInReadOut() (model.ReadOut, error) {
	return model.ReadOut{Tokens: make([]int32, e.options.family.Outputs)}, nil
}

// place loads the model onto the device, or onto a twin that rehearses it.
func (e *Engine) place(dev device.Device, parts parts, plan MemoryPlan, readOut func() (model.ReadOut, error)) (*model.Model, memory, error) {
	m := newMemory(e.options, parts.source.Config.Layout(), slices.Contains(e.kinds, messages.Image), plan)
	loaded, err := model.Load(dev, parts.source, model.Options{
		Adapters:      parts.adapters,
		VisionAdapter: parts.places[messages.Image],
		ReadOut:       readOut,
		Capacity:      m.capacity,
	})
	if err != nil {
		return nil, m, err
	}
	m.capacity.Slots, m.footprint = e.countSlots(loaded, plan.choices), dev.Footprint(loaded.Layout())
	if err := dev.Reserve(loaded.Layout(), m.capacity, m.pools(m.cacheBytes)); err != nil {
		return nil, m, fmt.Errorf("reserve device memory, with %s for the cache: %w", size(m.cacheBytes), err)
	}
	return loaded, m, dev.Prepare(loaded.Adapters(), loaded.Language, loaded.WholeTower())
}

// countSlots keeps the model's own adapters in their slots for good, unless others need them too.
func (e *Engine) countSlots(loaded *model.Model, chosen choices) int {
	all, largest := 0, 0
	for _, adapter := range loaded.Adapters() {
		all, largest = all+adapter.Slots(), max(largest, adapter.Slots())
	}
	switch {
	case chosen.AdapterMode == device.Merged:
		return 1
	case e.options.ExtraAdapters != nil:
		return max(chosen.adapterSlots, largest)
	}
	return all
}

func (e *Engine) firstModel(named Model, places map[messages.Kind]int) *servedModel {
	m := &servedModel{Model: inPrecision(named, e.device.Info().Precision), adapters: map[messages.Kind]batch.Adapter{}, examiner: e.examiner}
	m.Aliases, m.Family = e.options.Aliases, e.examiner.Name
	for _, kind := range allKinds {
		if place, served := places[kind]; served {
			// These are never replaced, so their places tell them apart as well as their values would.
			m.Kinds, m.adapters[kind] = append(m.Kinds, kind), batch.Adapter{Weights: e.model.Adapters()[place], Digest: [32]byte{byte(place)}}
		}
	}
	return m
}

// openAdapters settles which kinds are served, and gives each of the first model's the place of its
// adapter. A kind that was asked for must be possible; otherwise one is enough.
func (e *Engine) openAdapters(source *checkpoint.Checkpoint) (adapters []checkpoint.Adapter, places map[messages.Kind]int, _ error) {
	var absent error
	var opened []string
	asked, folders := e.options.Kinds, adapterFolders(e.options.Adapters)
	places = map[messages.Kind]int{}
	for _, kind := range allKinds {
		if len(asked) > 0 && !slices.Contains(asked, kind) {
			continue
		}
		folder, lack := folders[kind], lacks(source.Config, folders, kind)
		if errors.Is(lack, errNoAdapter) && e.options.ExtraAdapters != nil { // one of those may have it
			e.kinds, absent = append(e.kinds, kind), errors.Join(absent, lack)
			continue
		}
		if lack != nil && len(asked) > 0 {
			return nil, nil, lack
		}
		if absent = errors.Join(absent, lack); lack != nil {
			continue
		}
		if !slices.Contains(opened, folder) {
			adapter, err := e.openAdapter(source, folder)
			if err != nil {
				return nil, nil, err
			}
			adapters, opened = append(adapters, adapter), append(opened, folder)
		}
		e.kinds, places[kind] = append(e.kinds, kind), slices.Index(opened, folder)
	}
	if len(adapters) == 0 {
		return nil, nil, errors.Join(errors.New("the model can answer no kind of job"), absent)
	}
	return adapters, places, nil
}

var errNoAdapter = errors.New("among the adapters")

// lacks says what a model is missing in order to answer a kind of job.
func lacks(config checkpoint.Config, folders map[messages.Kind]string, kind messages.Kind) error {
	switch {
	case kind == messages.Image && config.UnfitVision != nil:
		return fmt.Errorf("image jobs need a vision tower that s1q can run: %w", config.UnfitVision)
	case kind == messages.Image && config.Vision == nil:
		return errors.New("image jobs need a vision tower, and the model is text-only")
	case folders[kind] == "":
		return fmt.Errorf("%s jobs need %s, or the folder %s/, %w", kind, checkpoint.AdapterConfigFile, adapterName(kind), errNoAdapter)
	}
	return nil
}

func (e *Engine) openAdapter(source *checkpoint.Checkpoint, folder string) (checkpoint.Adapter, error) {
	if e.options.Adapters == nil {
		return nil, nil
	}
	return source.OpenAdapter(e.options.Adapters, folder)
}

// adapterFolders has the folder of each kind that fsys has an adapter for. Nil is the base model,
// which answers both.
func adapterFolders(fsys fs.FS) map[messages.Kind]string {
	text, multimodal := ".", "."
	if fsys != nil {
		text, multimodal = checkpoint.AdapterFolders(fsys)
	}
	folders := map[messages.Kind]string{messages.Text: text, messages.Image: multimodal}
	maps.DeleteFunc(folders, func(_ messages.Kind, folder string) bool { return folder == "" })
	return folders
}
