package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/engine/model"
	"github.com/s1q/s1q/messages"
)

func (e *Engine) load() error {
	source, err := checkpoint.Open(e.options.Checkpoint)
	if err != nil {
		return err
	}
	if err := errors.Join(e.loadModel(source), source.Close()); err != nil {
		return err
	}
	layout := e.model.Layout()
	e.memory.footprint = e.device.Footprint(layout)
	if err := e.memory.chooseCache(e.options.CacheBytes, e.device); err != nil {
		return err
	}
	if err := e.device.Reserve(layout, e.memory.capacity, e.memory.pools(e.memory.cacheBytes)); err != nil {
		return fmt.Errorf("reserve device memory, with %d MiB for the cache: %w", e.memory.cacheBytes>>20, err)
	}
	var tower func(device.Ops)
	if steps := e.model.TowerSteps(); steps > 0 {
		tower = e.model.Tower(device.Steps{To: steps})
	}
	return e.device.Prepare(e.model.Adapters(), e.model.Language, tower)
}

// loadModel loads the tokenizer beside the weights.
func (e *Engine) loadModel(source *checkpoint.Checkpoint) error {
	limits := &e.options.Limits
	limits.PromptTokens = min(limits.PromptTokens, source.Config.MaxPositions)
	waitForLetters := sync.OnceValues(func() ([device.Letters]int32, error) {
		if err := e.loadTokenizer(source.Config.Vocabulary); err != nil {
			return [device.Letters]int32{}, err
		}
		return e.prompts.Letters(), nil
	})
	var loading sync.WaitGroup
	defer loading.Wait()
	loading.Go(func() { _, _ = waitForLetters() })

	adapters, err := e.openAdapters(source)
	if err != nil {
		return err
	}
	_, seesImages := e.adapters[messages.Image]
	e.memory.capacity = capacity(e.options, seesImages)
	e.model, err = model.Load(e.device, source, model.Options{
		Adapters:      adapters,
		VisionAdapter: e.adapters[messages.Image],
		Letters:       waitForLetters,
		Capacity:      e.memory.capacity,
	})
	return err
}

func (e *Engine) loadTokenizer(vocabulary int) (err error) {
	e.tokenizer, err = tokenizer.Load(e.options.Checkpoint, tokenizer.Options{
		Backend:     tokenizer.Backend(e.options.Tokenizer),
		FilePattern: e.options.FileSplitPattern,
	})
	if err != nil {
		return err
	}
	if size := e.tokenizer.Size(); size > vocabulary {
		return fmt.Errorf("the tokenizer has %d tokens, but the model has embeddings for only %d", size, vocabulary)
	}
	e.prompts, err = prompt.New(e.tokenizer, prompt.Options{
		MaxTokens:              e.options.Limits.PromptTokens,
		ReferenceControlTokens: e.options.ReferenceControlTokens,
	})
	return err
}

// openAdapters settles which kinds are served, and with which adapter. A kind that was asked for
// must be possible; otherwise one is enough.
func (e *Engine) openAdapters(source *checkpoint.Checkpoint) ([]checkpoint.Adapter, error) {
	var adapters []checkpoint.Adapter
	var absent error
	asked := e.options.Kinds
	e.adapters = map[messages.Kind]device.Adapter{}
	for _, kind := range []messages.Kind{messages.Text, messages.Image} {
		if len(asked) > 0 && !slices.Contains(asked, kind) {
			continue
		}
		if err := e.lacks(source, kind); err != nil {
			if len(asked) > 0 {
				return nil, err
			}
			absent = errors.Join(absent, err)
			continue
		}
		if e.options.Adapters == nil {
			adapters, e.adapters[kind] = []checkpoint.Adapter{nil}, 0
			continue
		}
		adapter, err := source.OpenAdapter(e.options.Adapters, adapterFolder(kind))
		if err != nil {
			return nil, err
		}
		e.adapters[kind] = device.Adapter(len(adapters))
		adapters = append(adapters, adapter)
	}
	if len(adapters) == 0 {
		return nil, errors.Join(errors.New("the model can answer no kind of job"), absent)
	}
	return adapters, nil
}

// lacks says what the model is missing in order to answer this kind of job.
func (e *Engine) lacks(source *checkpoint.Checkpoint, kind messages.Kind) error {
	if kind == messages.Image && source.Config.Vision == nil {
		return errors.New("image jobs need a vision tower, and the checkpoint is text-only")
	}
	if e.options.Adapters == nil {
		return nil
	}
	if _, err := fs.Stat(e.options.Adapters, adapterFolder(kind)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s jobs need the folder %s/ among the adapters", kind, adapterFolder(kind))
	}
	return nil
}

func adapterFolder(kind messages.Kind) string {
	if kind == messages.Image {
		return checkpoint.MultimodalAdapter
	}
	return checkpoint.TextAdapter
}
