package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

// Previewer shows the prompts that an Engine with the same options would run. It is that engine
// without its weights and its device.
type Previewer struct {
	engine     *Engine
	vocabulary *tokenizer.Vocabulary
	config     checkpoint.Config
	folders    map[messages.Kind]string // of the adapters
}

// Preview is what the model would be given for one job.
type Preview struct {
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
	Question string   `json:"question"`
	Options  []string `json:"options"` // their keys, in the order of the letters
	// Group counts from 1 where a question's options take several prompts. Final is the round after those.
	Group int     `json:"group,omitempty"`
	Final bool    `json:"final,omitempty"`
	Text  string  `json:"text"`
	IDs   []int32 `json:"token_ids"`
}

// OpenPreviewer reads the checkpoint's configuration and tokenizer, and nothing else.
func OpenPreviewer(options Options) (*Previewer, error) {
	options, err := options.complete(device.Info{})
	if err != nil {
		return nil, err
	}
	config, err := checkpoint.ReadConfig(options.Checkpoint)
	if err != nil {
		return nil, err
	}
	options.follow(config)
	if config.UnfitVision != nil {
		options.Log.Warn().Err(config.UnfitVision).Msg("the vision tower is not used")
	}
	e := &Engine{options: options, host: newHost()}
	e.menu.Store(newMenu(&servedModel{Model: Model{Name: options.Name, Aliases: options.Aliases, Kinds: allKinds}}, nil, nil))
	e.memory.capacity = capacity(options, config.Vision != nil)
	p := &Previewer{engine: e, config: config, folders: adapterFolders(options.Adapters)}
	if p.vocabulary, err = tokenizer.LoadVocabulary(options.Checkpoint); err != nil {
		return nil, err
	}
	return p, e.loadTokenizer(config.Vocabulary)
}

// Close frees the tokenizer.
func (p *Previewer) Close() error { return p.engine.tokenizer.Close() }

// Preview ignores the job's model. Its errors are those that Decide would give before it decoded any pixel.
func (p *Previewer) Preview(ctx context.Context, job *messages.Job) (*Preview, error) {
	if err := lacks(p.config, p.folders, job.Kind()); err != nil {
		return nil, messages.Errorf(messages.CodeInvalid, "state: %v", err)
	}
	d, err := p.engine.prepare(ctx, Request{Job: job, Model: p.engine.options.Name})
	if err != nil {
		return nil, err
	}
	preview := &Preview{Warnings: slices.Clone(job.Warnings)}
	switch {
	case p.engine.options.Adapters == nil:
	case p.folders[job.Kind()] == ".":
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
	for i := range preview.Prompts {
		shown := &preview.Prompts[i]
		preview.Tokens += len(shown.IDs)
		var spelled string
		shown.Text, spelled = p.read(shown.IDs)
		warning := fmt.Sprintf("the job's text spells %s, which the model gets as plain characters and not as that control token", spelled)
		if spelled != "" && !slices.Contains(preview.Warnings, warning) {
			preview.Warnings = append(preview.Warnings, warning)
		}
	}
	return preview, nil
}

// read also returns a control token that the text only spells, since the two look the same.
func (p *Previewer) read(ids []int32) (text, spelled string) {
	var whole, plain strings.Builder
	for _, id := range ids {
		piece, added := p.vocabulary.Text(id)
		if whole.WriteString(piece); added {
			piece = "\n"
		}
		plain.WriteString(piece)
	}
	_, spelled, _ = p.engine.tokenizer.Controls().Cut(plain.String())
	return whole.String(), spelled
}

// everyPrompt leaves out their Text. For a final round it supposes that each group's first option wins.
func (d *decision) everyPrompt() (prompts []ShownPrompt, err error) {
	for _, b := range d.ballots {
		show := func(options []messages.Option, input int) ShownPrompt {
			shown := ShownPrompt{Question: b.question.Key, IDs: b.round.Inputs[input].Tokens}
			for _, option := range options {
				shown.Options = append(shown.Options, option.Key)
			}
			return shown
		}
		if len(b.groups) == 1 {
			prompts = append(prompts, show(b.groups[0], 0))
			continue
		}
		for i, group := range b.groups {
			prompts = append(prompts, show(group, i))
			prompts[len(prompts)-1].Group = i + 1
		}
		b.won = make([]int, len(b.groups))
		if err := d.buildFinal(b, b.winners()); err != nil {
			return nil, err
		}
		prompts = append(prompts, show(b.winners(), 0))
		prompts[len(prompts)-1].Final = true
	}
	return prompts, nil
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
