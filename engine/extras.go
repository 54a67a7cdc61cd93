package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/families"
	"github.com/s1q/s1q/engine/internal/batch"
	"github.com/s1q/s1q/engine/internal/watch"
	"github.com/s1q/s1q/messages"
)

const pollInterval = time.Second

// extras serves each subfolder of Options.ExtraAdapters as a model. An adapter is read whole into
// host memory, so the jobs that have begun with it never need its files again.
type extras struct {
	engine *Engine
	// source stays open for the rows of its head, which an adapter may update.
	source      *checkpoint.Checkpoint
	names       *namer
	stock       *servedModel
	folder      watch.Folder[*servedModel]
	unreadable  bool
	stop, ended chan struct{}
}

// serveExtras loads the subfolders that are there now, and then follows them.
func (e *Engine) serveExtras(source *checkpoint.Checkpoint, names *namer) error {
	if _, err := names.weights(); err != nil { // now, while the files are still those that were loaded
		return err
	}
	if _, err := names.files(); err != nil {
		return err
	}
	x := &extras{
		engine: e, source: source, names: names, stock: e.menu.Load().first,
		stop: make(chan struct{}), ended: make(chan struct{}),
	}
	x.folder = watch.Folder[*servedModel]{FS: e.options.ExtraAdapters, Files: SettingFiles(e.options.family.Form), Apart: families.DeclarationFile, Load: x.load}
	for _, folder := range checkpoint.AdapterPlaces {
		for _, file := range []string{checkpoint.AdapterConfigFile, checkpoint.AdapterWeightsFile, families.DeclarationFile} {
			x.folder.Files = append(x.folder.Files, path.Join(folder, file))
		}
	}
	if text, multimodal := checkpoint.AdapterFolders(x.folder.FS); text != "" || multimodal != "" {
		return errors.New("the folder of adapters is itself an adapter: give the folder above it, or give this one as the model's own adapter")
	}
	if err := x.poll(); err != nil {
		return fmt.Errorf("read the folder of adapters: %w", err)
	}
	e.extras = x
	go x.follow(e.options.pollInterval)
	return nil
}

func (x *extras) follow(interval time.Duration) {
	defer close(x.ended)
	for {
		select {
		case <-x.stop:
			return
		case <-time.After(interval): // not a ticker, whose next poll could follow a slow one at once
		}
		err := x.poll()
		if err != nil && !x.unreadable {
			x.engine.options.Log.Warn().Err(err).Msg("the folder of adapters cannot be read; those loaded from it are still served")
		}
		x.unreadable = err != nil
	}
}

func (x *extras) close() error {
	close(x.stop)
	<-x.ended
	return x.source.Close()
}

func (x *extras) poll() error {
	events, err := x.folder.Poll()
	if len(events) == 0 {
		return err
	}
	loaded := x.folder.Loaded()
	x.engine.menu.Store(newMenu(x.stock, loaded, x.folder.Failed()))
	x.retire(append(loaded, x.stock))
	for _, event := range events {
		log, served := x.engine.options.Log.With().Str("folder", event.Name).Logger(), "nothing"
		if i := slices.IndexFunc(loaded, func(m *servedModel) bool { return strings.HasPrefix(m.Name, event.Name+"@") }); i >= 0 {
			served = loaded[i].Name
		}
		switch {
		case event.Removed:
			log.Info().Msg("an adapter was removed")
		case event.Err != nil:
			log.Warn().Err(event.Err).Str("serving", served).Msg("an adapter cannot be loaded")
		default:
			log.Info().Str("model", served).Msg("loaded an adapter")
		}
	}
	return nil
}

// retire lets the cache give up what it has for any other models than these.
func (x *extras) retire(served []*servedModel) {
	digests := map[[32]byte]bool{}
	for _, m := range served {
		for _, adapter := range m.adapters {
			digests[adapter.Digest] = true
		}
	}
	if serving := x.engine.serving.Load(); serving != nil {
		serving.Retire(func(digest [32]byte) bool { return digests[digest] })
	}
}

// A count in the pattern would cost every start of s1q several milliseconds.
var extraNamePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.+-]*$`)

func isExtraName(name string) bool {
	return extraNamePattern.MatchString(name) && utf8.RuneCountInString(name) <= 100
}

func (x *extras) checkName(name string) error {
	switch {
	case !isExtraName(name):
		return errors.New("the folder's name must be 1 to 100 letters, digits and _ . + -, and start with a letter, a digit or _")
	case strings.HasPrefix(name, "jev-"):
		return errors.New("names that start with jev- mean the default model: rename the folder")
	case slices.Contains(x.stock.OwnNames(), name):
		return fmt.Errorf("%s goes by the same name: rename the folder", x.stock.Name)
	}
	return nil
}

func (x *extras) load(name string, fsys fs.FS) (*servedModel, error) {
	if err := x.checkName(name); err != nil {
		return nil, err
	}
	folders := adapterFolders(fsys)
	if len(folders) == 0 {
		return nil, fmt.Errorf("it has neither %s nor text/ or multimodal/", checkpoint.AdapterConfigFile)
	}
	m, err := x.engine.extraModel(fsys)
	if err != nil {
		return nil, err
	}
	m.adapters = map[messages.Kind]batch.Adapter{}
	var kinds []messages.Kind
	ofKind, read := map[messages.Kind]checkpoint.Digest{}, map[string]batch.Adapter{}
	for _, kind := range allKinds {
		folder, present := folders[kind]
		if !present {
			continue
		}
		// A kind that is not served here is still part of the name.
		served := slices.Contains(x.engine.kinds, kind)
		adapter, known := read[folder]
		if !known || served && adapter.Weights == nil {
			if adapter, err = x.read(fsys, folder, m.examiner, served); err != nil {
				return nil, err
			}
			read[folder] = adapter
		}
		if ofKind[kind] = adapter.Digest; served {
			// Adapters with one digest share a slot, and so a read-out.
			adapter.Digest = withIdentity(adapter.Digest, m.examiner.Identity)
			kinds, m.adapters[kind] = append(kinds, kind), adapter
		}
	}
	if len(kinds) == 0 {
		return nil, fmt.Errorf("it has no adapter for %s jobs, which are all that is served here", x.engine.kinds[0])
	}
	named, err := x.names.extraName(name, m.examiner.Family, fsys, ofKind)
	m.Model = inPrecision(named, x.stock.Precision)
	m.Kinds, m.Family, m.Extra = kinds, x.stock.Family, true
	return m, err
}

func (x *extras) read(fsys fs.FS, folder string, own examiner, served bool) (adapter batch.Adapter, err error) {
	err = x.source.WithAdapter(fsys, folder, func(changes checkpoint.Adapter) (err error) {
		if adapter.Digest, err = changes.Digest(); err != nil {
			return err
		}
		if !served {
			return nil
		}
		most := min(x.engine.memory.capacity.Slots, device.MostSlots) * device.SlotRank
		for name, change := range changes {
			if change.Rank() > most && name != checkpoint.OutputHead {
				return fmt.Errorf("its rank is %d, and the slots here allow %d", change.Rank(), most)
			}
		}
		adapter.Weights, err = x.engine.model.NewAdapterWith(x.source, changes, own.ReadOut())
		return err
	})
	return adapter, err
}
