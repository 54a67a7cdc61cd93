package engine

import (
	"context"
	"errors"
	"fmt"
	"image"
	"io/fs"
	"path"
	"slices"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/families"
	"github.com/s1q/s1q/messages"
)

// tunable are the families whose answer is a softmax over the labels' logits at a causal prompt's end.
var tunable = []string{families.Chat, families.CuaS1}

// Start is the model from which a tuning begins.
type Start struct {
	Family       string                            `json:"family"`
	Temperatures map[messages.QuestionType]float64 `json:"temperatures"`
	// Folders has the place, in Options.Adapters, of each kind's adapter. It is empty for a base model.
	Folders map[messages.Kind]string `json:"adapters"`
	// Files are all those in Options.Adapters that shape an answer, but for s1q.json.
	Files []string `json:"-"`
}

// Example is a prompt with its right answer.
type Example struct {
	Question string                `json:"question"`
	Type     messages.QuestionType `json:"type"`
	IDs      []int32               `json:"token_ids"`
	// Options are the keys of those that it shows. Their logits are those of LabelIDs, at its last token.
	Options  []string `json:"options"`
	LabelIDs []int32  `json:"label_ids"`
	// Expected is the place of the right one.
	Expected int `json:"expected"`
	// Reordered may hold the same question with its options in other orders.
	Reordered []Example `json:"reordered,omitempty"`
}

// Start refuses a model that cannot be tuned, or whose weights or adapters would not load.
func (p *Previewer) Start() (_ Start, err error) {
	options := p.engine.options
	start := Start{Family: options.family.Name, Temperatures: map[messages.QuestionType]float64{}, Folders: map[messages.Kind]string{}}
	if !slices.Contains(tunable, start.Family) {
		return start, fmt.Errorf("it is of the family %s, and only the families %s and %s can be tuned", start.Family, tunable[0], tunable[1])
	}
	for _, kind := range []messages.QuestionType{messages.TypeChoice, messages.TypeNoul, messages.TypeScore} {
		start.Temperatures[kind] = options.family.Temperature(kind, 0)
	}
	source, err := options.family.Form.Open(options.Checkpoint)
	if err != nil {
		return start, err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	if options.Adapters == nil {
		return start, nil
	}
	start.Folders, start.Files = adapterFolders(options.Adapters), SettingFiles(options.family.Form)
	for _, folder := range start.Folders {
		if _, err := source.OpenAdapter(options.Adapters, folder); err != nil {
			return start, err
		}
		start.Files = append(start.Files, path.Join(folder, checkpoint.AdapterConfigFile), path.Join(folder, checkpoint.AdapterWeightsFile))
	}
	slices.Sort(start.Files)
	start.Files = slices.DeleteFunc(slices.Compact(start.Files), func(file string) bool {
		_, err := fs.Stat(options.Adapters, file)
		return errors.Is(err, fs.ErrNotExist)
	})
	return start, nil
}

// Examples gives the prompts that show a right option. For each question, labels has the place of
// that option, or -1. The job's model is ignored.
func (p *Previewer) Examples(ctx context.Context, job *messages.Job, labels []int) (examples []Example, _ error) {
	d, err := p.prepare(ctx, job, "", p.engine.options.Adapters)
	if err != nil {
		return nil, err
	}
	for i, b := range d.ballots {
		if labels[i] < 0 {
			continue
		}
		right := &b.question.Options[labels[i]]
		if err := d.suppose(b, right, func() { examples = append(examples, d.examples(b, right)...) }); err != nil {
			return nil, err
		}
	}
	return examples, nil
}

// Pictures gives the job's as the model sees them.
func (p *Previewer) Pictures(job *messages.Job) (pictures []image.Image, _ error) {
	d := &decision{engine: p.engine, model: &servedModel{examiner: p.engine.examiner}}
	if _, err := d.openPictures(job.Images()); err != nil {
		return nil, err
	}
	for _, file := range d.pictures {
		decoded, err := file.Decode()
		if err != nil {
			return nil, err
		}
		pictures = append(pictures, fromRGB(decoded.Width, decoded.Height, decoded.Pixels))
	}
	return pictures, nil
}

// examples are those of the ballot's current round.
func (d *decision) examples(b *ballot, right *messages.Option) (examples []Example) {
	readOut := d.model.examiner.ReadOut().Tokens
	for _, p := range b.asked.Prompts {
		example := Example{Question: b.question.Key, Type: b.question.Type, IDs: p.Tokens, Expected: placeOf(right, p.Options)}
		if example.Expected < 0 {
			continue
		}
		for i, option := range p.Options {
			example.Options, example.LabelIDs = append(example.Options, option.Key), append(example.LabelIDs, readOut[p.Labels[i]])
		}
		examples = append(examples, example)
	}
	return examples
}

func fromRGB(width, height int, pixels []byte) image.Image {
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	for i := range width * height {
		copy(picture.Pix[4*i:], pixels[3*i:][:3])
		picture.Pix[4*i+3] = 0xff
	}
	return picture
}
