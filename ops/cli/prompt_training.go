package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// trainingModel is a training set's model.json. Its paths start from the set's folder.
type trainingModel struct {
	engine.Start
	// Base is what an adapter should call the weights.
	Base    string `json:"base"`
	Weights string `json:"weights"`
}

// trainingRow is a line of a training set's rows.jsonl.
type trainingRow struct {
	File     string           `json:"file"`
	Line     int              `json:"line"`
	Episode  string           `json:"episode,omitempty"`
	Pictures []string         `json:"pictures,omitempty"`
	Examples []engine.Example `json:"examples"`
}

// trainingSet fills a folder with all that a trainer needs.
type trainingSet struct {
	folder    string
	previewer *engine.Previewer
	random    *rand.Rand

	unlabelled int
}

// writeTrainingSet leaves nothing behind if it fails.
func (a *app) writeTrainingSet(ctx context.Context, folder string, model modelFiles, previewer *engine.Previewer, run jobfile.Run) (err error) {
	start, err := previewer.Start()
	if err != nil {
		return a.modelError(err)
	}
	if err := os.Mkdir(folder, 0o700); err != nil { // it holds users' screens
		return wrongCall("--training needs a new folder: %w", err)
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(folder) // the first error says more
		}
	}()
	set := &trainingSet{folder: folder, previewer: previewer, random: rand.New(rand.NewPCG(1, 1))}
	if err := set.writeRows(ctx, run); err != nil {
		return err
	}
	if set.unlabelled > 0 {
		a.log.Info().Int("rows", set.unlabelled).Msg("rows without a label are left out")
	}
	return set.writeModel(model, start)
}

func (s *trainingSet) writeModel(model modelFiles, start engine.Start) (err error) {
	described := trainingModel{Start: start, Base: demoModel, Weights: "base"}
	if model.folder == "" {
		err = os.CopyFS(filepath.Join(s.folder, described.Weights), model.checkpoint)
	} else {
		described.Weights, err = filepath.Abs(model.folder)
		described.Base = cmp.Or(model.origin.Repository, described.Weights)
	}
	for _, name := range start.Files {
		content, readErr := fs.ReadFile(model.adapters, name)
		err = errors.Join(err, readErr, s.write(filepath.Join("adapter", name), content))
	}
	text, _ := json.Marshal(described) // plain data
	return errors.Join(err, s.write("model.json", text))
}

func (s *trainingSet) write(name string, content []byte) error {
	path := filepath.Join(s.folder, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o666)
}

// writeRows fails if any row is bad, so that nobody trains on less than they gave.
func (s *trainingSet) writeRows(ctx context.Context, run jobfile.Run) (err error) {
	const mostListed = 5
	file, err := os.Create(filepath.Join(s.folder, "rows.jsonl"))
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	defer func() { err = errors.Join(err, buffer.Flush(), file.Close()) }()
	var faults []error
	lines, labelled := json.NewEncoder(buffer), 0
	for entry, err := range run.Entries(ctx) {
		if err != nil {
			return err
		}
		row, err := s.rowOf(ctx, entry, run)
		if refusal, ofTheRow := errors.AsType[*messages.Error](err); ofTheRow {
			if faults = append(faults, errors.New(entry.Locate(refusal).Detail)); len(faults) == mostListed {
				return errors.Join(append(faults, errors.New("later rows were not read"))...)
			}
		} else if err != nil {
			return err
		} else if row == nil {
			s.unlabelled++
		} else if err := lines.Encode(row); err != nil {
			return err
		} else {
			labelled++
		}
	}
	if labelled == 0 && faults == nil {
		return errors.New(`no row has a label: give each row "expected", a table a column named as its question, or a recording feedback`)
	}
	return errors.Join(faults...)
}

// rowOf returns nil for an entry without labels.
func (s *trainingSet) rowOf(ctx context.Context, entry jobfile.Entry, run jobfile.Run) (*trainingRow, error) {
	if entry.Row.Recorded && entry.Row.Labels == nil {
		return nil, nil
	}
	job, err := entry.Decode(run.Screenshot, run.Limits)
	if err != nil {
		return nil, err
	}
	labels, err := jobfile.ReadLabels(job.Job, entry.Row.Labels)
	if err != nil {
		return nil, messages.Errorf(messages.CodeInvalid, "%v", err)
	}
	if slices.Max(labels) == jobfile.Unlabelled {
		return nil, nil
	}
	examples, err := s.examples(ctx, job.Job, labels)
	if err != nil {
		return nil, err
	}
	pictures, err := s.previewer.Pictures(job.Job)
	if err != nil {
		return nil, err
	}
	row := &trainingRow{File: entry.File, Line: entry.Line, Episode: cmp.Or(entry.Row.Group, job.Episode), Examples: examples}
	for _, picture := range pictures {
		name, err := s.writePicture(picture)
		if err != nil {
			return nil, err
		}
		row.Pictures = append(row.Pictures, name)
	}
	return row, nil
}

// examples also asks each choice with its options in other orders. A model that always saw them in
// one would learn their places, and answer wrongly once a caller moved one.
func (s *trainingSet) examples(ctx context.Context, job *messages.Job, labels []int) ([]engine.Example, error) {
	const otherOrders = 3
	examples, err := s.previewer.Examples(ctx, job, labels)
	if err != nil {
		return nil, err
	}
	for i, question := range job.Questions {
		if labels[i] == jobfile.Unlabelled || question.Type != messages.TypeChoice {
			continue
		}
		first := slices.IndexFunc(examples, func(e engine.Example) bool { return e.Question == question.Key })
		for range otherOrders {
			others, err := s.reordered(ctx, *job, question, labels[i])
			if err != nil {
				return nil, err
			}
			for round, other := range others {
				examples[first+round].Reordered = append(examples[first+round].Reordered, other)
			}
		}
	}
	return examples, nil
}

func (s *trainingSet) reordered(ctx context.Context, job messages.Job, question messages.Question, label int) ([]engine.Example, error) {
	given, order := question.Options, s.random.Perm(len(question.Options))
	question.Options = nil
	for _, place := range order {
		question.Options = append(question.Options, given[place])
	}
	job.Questions = []messages.Question{question}
	return s.previewer.Examples(ctx, &job, []int{slices.Index(order, label)})
}

// writePicture names it by its pixels, so that the same picture is known again.
func (s *trainingSet) writePicture(picture image.Image) (name string, _ error) {
	var encoded bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&encoded, picture); err != nil {
		return "", err
	}
	name = fmt.Sprintf("pictures/%x.png", sha256.Sum256(encoded.Bytes()))
	return name, s.write(name, encoded.Bytes())
}
