package cli

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
)

// openEngine loads the model that the settings name onto their device. Each change may edit the
// options first.
func (a *app) openEngine(ctx context.Context, changes ...func(*engine.Options)) (*engine.Engine, error) {
	model, err := a.findModel()
	if err != nil {
		return nil, err
	}
	var e *engine.Engine
	loaded := make(chan error, 1)
	go func() {
		var err error
		e, err = a.loadEngine(model, changes)
		loaded <- err
	}()
	select {
	case err := <-loaded:
		return e, err
	case <-ctx.Done(): // loading cannot be interrupted, but the process is about to end
		return nil, context.Cause(ctx)
	}
}

func (a *app) loadEngine(model modelFiles, changes []func(*engine.Options)) (*engine.Engine, error) {
	began := time.Now()
	options, err := a.optionsFor(model)
	if err != nil {
		return nil, err
	}
	dev, err := a.openDevice()
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		change(&options)
	}
	e, err := engine.Open(dev, options)
	if err != nil {
		return nil, a.modelError(err)
	}
	a.logLoaded(e.Models()[0].Name, e.Stats(), time.Since(began))
	return e, nil
}

// optionsFor has every setting, with the model's files and names.
func (a *app) optionsFor(model modelFiles) (options engine.Options, err error) {
	options = a.engineOptions()
	options.Checkpoint, options.Adapters, options.Origin = model.checkpoint, model.adapters, model.origin
	options.Name, options.Revision, options.Fingerprint = model.name, model.revision, !model.asPinned
	options.Aliases = a.aliasesOf(model)
	options.ExtraAdapters, err = a.findExtraAdapters()
	return options, err
}

// findExtraAdapters returns nil unless a folder of adapters was given.
func (a *app) findExtraAdapters() (fs.FS, error) {
	switch folder := a.settings.Adapters; {
	case folder == "":
		return nil, nil
	case !isFolder(folder):
		return nil, wrongCall("--adapters %q is not a folder", folder)
	default:
		return os.DirFS(folder), nil
	}
}

func (a *app) modelError(err error) error {
	if a.settings.Adapter != "" {
		return fmt.Errorf("loading the model %q with the adapters in %q: %w", a.settings.Model, a.settings.Adapter, err)
	}
	return fmt.Errorf("loading the model %q: %w", a.settings.Model, err)
}

func (a *app) logLoaded(weights string, stats engine.Stats, took time.Duration) {
	if a.settings.Model == demoModel {
		a.log.Warn().Msg("the demo model is a toy that knows three made-up tasks; for real decisions, run s1q pull and leave out --model")
	}
	a.log.Info().Str("model", weights).Str("tokenizer", stats.Tokenizer).Str("cache", inBytes(stats.CacheBytes)).
		Str("host_cache", inBytes(stats.HostCache.BudgetBytes)).
		Str("device_memory", inBytes(stats.Memory.UsedBytes)).Float64("seconds", inSeconds(took)).Msg("loaded the model")
}

func inBytes(count int64) string { return humanize.IBytes(uint64(count)) }

func inSeconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// engineOptions has every setting but the model's files and name.
func (a *app) engineOptions() engine.Options {
	s := a.settings
	options := engine.Options{
		Family:                 s.Family,
		AdapterSlots:           ifGiven(a, "adapter_slots", s.AdapterSlots),
		AutoAdapterMode:        s.AdapterMode() == "auto",
		DeviceBytes:            int64(s.DeviceBytes),
		Log:                    a.log,
		CacheBytes:             int64(s.CacheBytes.Size),
		HostCacheBytes:         int64(s.HostCacheBytes.Size),
		BatchTokens:            s.BatchTokens,
		Limits:                 a.limits(),
		PixelLimitGiven:        s.Given("limits.pixels"),
		PromptLimitGiven:       s.Given("limits.prompt_tokens"),
		ImagePixels:            s.ImagePixels,
		Temperatures:           map[messages.QuestionType]float64{},
		ReferenceControlTokens: s.ControlTokens == "reference",
		Tokenizer:              s.Tokenizer,
		FileSplitPattern:       s.SplitPattern == "file",
	}
	if s.Confidence != "auto" {
		options.Confidence = messages.Confidence(s.Confidence)
	}
	for i, temperature := range s.Temperature {
		if temperature != 0 {
			options.Temperatures[messages.QuestionType(configs.QuestionTypes[i])] = temperature
		}
	}
	if s.CacheBytes.Auto {
		options.CacheBytes = engine.AutoCache
	}
	if s.HostCacheBytes.Auto {
		options.HostCacheBytes = engine.AutoCache
	}
	for _, kind := range s.Kinds {
		options.Kinds = append(options.Kinds, messages.Kind(kind))
	}
	return options
}

func (a *app) limits() messages.Limits {
	l := a.settings.Limits
	return messages.Limits{
		TextBytes: int(l.TextBody), ImageBytes: int(l.ImageBody), Pixels: l.Pixels, Questions: l.Questions,
		PromptTokens: l.PromptTokens, JobTokens: l.JobTokens, Nesting: l.Nesting, ResultBytes: int(l.Result),
	}
}
