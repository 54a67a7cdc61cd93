package engine

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

// Previewer shows the prompts that an Engine with the same options would run. It is that engine
// without its weights and its device.
type Previewer struct {
	engine *Engine
	config checkpoint.Config
	// vocabularies has, for each *prompt.Format that was used, a function that gives its Vocabulary.
	vocabularies sync.Map
}

// Preview is what the model would be given for one job.
type Preview struct {
	// Extra is the subfolder of Options.ExtraAdapters that the job names, if it names one.
	Extra    string         `json:"-"`
	Family   string         `json:"family"`
	Adapter  string         `json:"adapter,omitempty"` // "text", "multimodal", "only", or none for a base model
	Tokens   int            `json:"input_tokens"`
	Pictures []ShownPicture `json:"pictures,omitempty"`
	Prompts  []ShownPrompt  `json:"prompts"`
	Warnings []string       `json:"warnings,omitempty"`
}

// ShownPicture has a picture's size as it came, and as the model sees it.
type ShownPicture struct {
	Width       int `json:"width"`
	Height      int `json:"height"`
	ModelWidth  int `json:"model_width"`
	ModelHeight int `json:"model_height"`
	Tokens      int `json:"tokens"`
}

// ShownPrompt is one input of the model. Its Text is read back from its IDs.
type ShownPrompt struct {
	Question string   `json:"question"` // * if it asks several
	Options  []string `json:"options"`  // their keys, in the order in which it shows them
	// Group counts from 1 where a question's options take several prompts. Final is the round after those.
	Group int     `json:"group,omitempty"`
	Final bool    `json:"final,omitempty"`
	Text  string  `json:"text"`
	IDs   []int32 `json:"token_ids"`
	// State counts the tokens of the state block, under the block mask.
	State int `json:"state_block,omitempty"`
	// Reads has the places of the tokens that are read, if that is more than the last.
	Reads []int `json:"reads,omitempty"`
}

// OpenPreviewer reads the checkpoint's configuration and tokenizer, and nothing else.
func OpenPreviewer(options Options) (*Previewer, error) {
	options, err := options.complete(device.Info{AdapterMode: device.Separate})
	if err != nil {
		return nil, err
	}
	config, err := options.family.Form.ReadConfig(options.Checkpoint)
	if err != nil {
		return nil, err
	}
	config = options.follow(config)
	if config.UnfitVision != nil {
		options.Log.Warn().Err(config.UnfitVision).Msg("the vision tower is not used")
	}
	e := &Engine{options: options, host: newHost()}
	e.memory.capacity = capacity(options, config.Vision != nil)
	return &Previewer{engine: e, config: config}, e.loadTokenizer(config.Vocabulary)
}

// Close frees the tokenizer.
func (p *Previewer) Close() error { return p.engine.tokenizer.Close() }

// Preview heeds the job's model only if that is one of Options.ExtraAdapters. Its errors are those
// that Decide would give before it decoded any pixel.
func (p *Previewer) Preview(ctx context.Context, job *messages.Job) (*Preview, error) {
	extra, adapters := p.adaptersFor(job)
	d, err := p.prepare(ctx, job, extra, adapters)
	if err != nil {
		return nil, err
	}
	model := d.model
	preview := &Preview{Extra: extra, Family: model.examiner.Name, Warnings: slices.Clone(job.Warnings)}
	switch {
	case adapters == nil:
	case adapterFolders(adapters)[job.Kind()] == ".":
		preview.Adapter = "only"
	default:
		preview.Adapter = adapterName(job.Kind())
	}
	for _, picture := range d.pictures {
		original := picture.Original()
		preview.Pictures = append(preview.Pictures, ShownPicture{original.Width, original.Height, picture.Width, picture.Height, picture.Tokens()})
	}
	if preview.Prompts, err = d.everyPrompt(); err != nil {
		return nil, err
	}
	own := model.examiner.kinds[job.Kind()]
	vocabulary, err := p.vocabularyOf(own)
	if err != nil {
		return nil, err
	}
	controls := own.format.Tokenizer().Controls()
	for i := range preview.Prompts {
		shown := &preview.Prompts[i]
		if preview.Tokens += len(shown.IDs); !model.examiner.BlockMask {
			shown.State = 0
		}
		var spelled string
		shown.Text, spelled = readBack(vocabulary, controls, shown.IDs)
		warning := fmt.Sprintf("the job's text spells %s, which the model gets as plain characters and not as that control token", spelled)
		if spelled != "" && !slices.Contains(preview.Warnings, warning) {
			preview.Warnings = append(preview.Warnings, warning)
		}
	}
	return preview, nil
}

func (p *Previewer) prepare(ctx context.Context, job *messages.Job, extra string, adapters fs.FS) (_ *decision, err error) {
	model := &servedModel{examiner: p.engine.examiner}
	if extra != "" {
		if model, err = p.engine.extraModel(adapters); err != nil {
			return nil, messages.Errorf(messages.CodeInvalid, "model: the adapter %s cannot be served: %v", extra, err)
		}
	}
	model.Kinds = allKinds
	if err := lacks(p.config, adapterFolders(adapters), job.Kind()); err != nil {
		return nil, messages.Errorf(messages.CodeInvalid, "state: %v", err)
	}
	return p.engine.prepareFor(ctx, Request{Job: job}, model)
}

// adaptersFor returns the extra adapter that a job names, or else "" and the first model's.
func (p *Previewer) adaptersFor(job *messages.Job) (extra string, _ fs.FS) {
	options := p.engine.options
	name, _, _ := strings.Cut(job.Model, "@")
	if options.ExtraAdapters != nil && isExtraName(name) {
		if folder, err := fs.Sub(options.ExtraAdapters, name); err == nil && len(adapterFolders(folder)) > 0 {
			return name, folder
		}
	}
	return "", options.Adapters
}

func (p *Previewer) vocabularyOf(own fitted) (*tokenizer.Vocabulary, error) {
	load, _ := p.vocabularies.LoadOrStore(own.format, sync.OnceValues(func() (*tokenizer.Vocabulary, error) {
		source, err := p.engine.examiner.formats.Source(own.folders...)
		if err != nil {
			return nil, err
		}
		return source.Vocabulary()
	}))
	return load.(func() (*tokenizer.Vocabulary, error))()
}

// readBack also returns a control token that the text only spells, since the two look the same.
func readBack(vocabulary *tokenizer.Vocabulary, controls *tokenizer.Controls, ids []int32) (text, spelled string) {
	var whole, plain strings.Builder
	for _, id := range ids {
		piece, added := vocabulary.Text(id)
		if whole.WriteString(piece); added {
			piece = "\n"
		}
		plain.WriteString(piece)
	}
	_, spelled, _ = controls.Cut(plain.String())
	return whole.String(), spelled
}

// everyPrompt leaves out their Text. Each group's first option wins.
func (d *decision) everyPrompt() (prompts []ShownPrompt, _ error) {
	for _, b := range d.ballots {
		if err := d.suppose(b, nil, func() { prompts = b.show(prompts) }); err != nil {
			return nil, err
		}
	}
	return prompts, nil
}

// suppose takes a ballot through its rounds without a model, and calls visit in each. The winner,
// which may be nil, beats the other options of its prompt, and the rest tie.
func (d *decision) suppose(b *ballot, winner *messages.Option, visit func()) error {
	for visit(); b.asked.Next != nil; visit() {
		outputs := make(family.Outputs, len(b.asked.Prompts))
		for i, p := range b.asked.Prompts {
			logits := make([]float32, d.model.examiner.Outputs)
			if place := placeOf(winner, p.Options); place >= 0 {
				logits[p.Labels[place]] = 1
			}
			outputs[i] = slices.Repeat([][]float32{logits}, max(len(p.Reads), 1))
		}
		if err := d.advance(b, outputs); err != nil {
			return err
		}
	}
	return nil
}

func placeOf(option *messages.Option, options []messages.Option) int {
	return slices.IndexFunc(options, func(other messages.Option) bool { return option != nil && other.Key == option.Key })
}

// show appends the prompts of the current round.
func (b *ballot) show(prompts []ShownPrompt) []ShownPrompt {
	for i, p := range b.asked.Prompts {
		shown := ShownPrompt{Question: b.question.Key, Final: b.rounds > 1, IDs: p.Tokens, State: p.State, Reads: p.Reads}
		if len(b.asked.Prompts) > 1 {
			shown.Group = i + 1
		}
		for _, option := range p.Options {
			shown.Options = append(shown.Options, option.Key)
		}
		if len(b.asked.Parts) > 1 {
			shown.Question, shown.Options = "*", nil
		}
		prompts = append(prompts, shown)
	}
	return prompts
}

// Tokens returns the token ids of the prompts that a Previewer shows.
func (e *Engine) Tokens(ctx context.Context, job *messages.Job) ([][]int32, error) {
	e.inUse.RLock()
	defer e.inUse.RUnlock()
	d, err := e.prepare(ctx, Request{Job: job})
	if err != nil {
		return nil, err
	}
	prompts, err := d.everyPrompt()
	tokens := make([][]int32, len(prompts))
	for i, prompt := range prompts {
		tokens[i] = prompt.IDs
	}
	return tokens, err
}
