package table

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/s1q/s1q/messages"
	"github.com/s1q/s1q/ops/internal/jobfile"
)

// Options say how rows become jobs. Columns are given by name.
type Options struct {
	Questions *Questions
	State     []string
	Episode   string
	// Labelled reads each question's label from the column of its name, or that which Labels gives it as QUESTION=COLUMN.
	Labelled bool
	Labels   []string
	Limits   messages.Limits
}

// Input is one table, or several with the same columns.
type Input struct {
	options Options
	tables  []*table
	columns []column // over all the tables

	state     []int
	episode   int   // or -1
	labels    []int // by question, or -1
	labellers []labeller
}

// Open reads the files through, and returns the first thing that is wrong with them as a whole.
func Open(ctx context.Context, files []jobfile.File, options Options) (*Input, error) {
	in := &Input{options: options, episode: -1}
	for _, file := range files {
		file, err := rereadable(ctx, file)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", file.Name, err)
		}
		t, err := open(ctx, file, options.State, max(options.Limits.TextBytes, options.Limits.ImageBytes))
		if err == nil {
			err = in.add(t)
		}
		if err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(in.tables, func(t *table) bool { return t.count > 0 }) {
		return nil, fmt.Errorf("%s has no rows under its header", files[0].Name)
	}
	return in, in.findColumns()
}

// rereadable copies a stream to a file that has no name, and so goes with the process.
func rereadable(ctx context.Context, file jobfile.File) (jobfile.File, error) {
	if file.Size > 0 {
		return file, nil
	}
	spool, err := os.CreateTemp("", "s1q-table-")
	if err != nil {
		return file, err
	}
	_ = os.Remove(spool.Name()) // where an open file cannot be removed, the system clears it later
	input := file.OpenUntil(ctx)
	defer input.Close()
	size, err := io.Copy(spool, input)
	file.Size, file.Open = size, func() (io.ReadCloser, error) { return section{io.NewSectionReader(spool, 0, size)}, nil }
	return file, err
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

func (in *Input) add(t *table) error {
	if in.tables = append(in.tables, t); len(in.tables) == 1 {
		in.columns = slices.Clone(t.columns)
		return nil
	}
	first := in.tables[0]
	if !slices.EqualFunc(first.header(), t.header(), func(a, b string) bool { return plain(a) == plain(b) }) {
		return fmt.Errorf("%s has the columns %s, but %s has %s; tables that go together need the same", t.file.Name, listed(t.header()), first.file.Name, listed(first.header()))
	}
	for i, more := range t.columns {
		all := &in.columns[i]
		all.kind, all.decimalComma = all.kind.with(more.kind), all.decimalComma || more.decimalComma
		all.filled, all.pictures = all.filled+more.filled, all.pictures+more.pictures
	}
	return nil
}

func (in *Input) findColumns() (err error) {
	first := in.tables[0]
	for _, name := range in.options.State {
		place, err := first.find(name)
		if err != nil {
			return err
		} else if slices.Contains(in.state, place) {
			return fmt.Errorf("--state names the column %.48q twice", name)
		}
		in.state = append(in.state, place)
	}
	if in.options.Episode != "" {
		if in.episode, err = first.find(in.options.Episode); err != nil {
			return err
		}
	}
	if !in.options.Labelled {
		return nil
	}
	names, err := in.options.Questions.assign("label", in.options.Labels)
	if err != nil {
		return err
	}
	for i := range in.options.Questions.list {
		question, place := &in.options.Questions.list[i], -1
		if names[i] != "" || matches(first.header(), question.Key) != nil {
			if place, err = first.find(cmp.Or(names[i], question.Key)); err != nil {
				return err
			} else if slices.Contains(in.state, place) {
				return fmt.Errorf("the column %.48q is the label of %.48q, so the model may not see it; take it out of --state", first.header()[place], question.Key)
			}
		}
		in.labels, in.labellers = append(in.labels, place), append(in.labellers, newLabeller(question))
	}
	return nil
}

// CheckLabelled returns an error if no column holds labels.
func (in *Input) CheckLabelled() error {
	if slices.Max(in.labels) >= 0 {
		return nil
	}
	first := in.tables[0]
	return fmt.Errorf("%s: %w; name the column of right answers with --label", first.file.Name, noColumn(in.options.Questions.list[0].Key, first.header()))
}

// Files returns the tables as the files of a run.
func (in *Input) Files() (files []jobfile.File) {
	for _, t := range in.tables {
		file := t.file
		file.Table = &jobfile.Table{Rows: t.count, Entries: func(ctx context.Context) iter.Seq2[jobfile.Entry, error] {
			return func(yield func(jobfile.Entry, error) bool) {
				for r, err := range t.read(ctx) {
					if !yield(in.entryOf(t, r), err) {
						return
					}
				}
			}
		}}
		files = append(files, file)
	}
	return files
}

func (in *Input) entryOf(t *table, r row) jobfile.Entry {
	job, fault := in.stateOf(r)
	if episode := strings.TrimSpace(r.cell(in.episode).spelled()); episode != "" {
		job = appendField(job, "x_episode", quoted(jobfile.EpisodeName(episode)))
	}
	job = append(append(append(job, ','), in.options.Questions.fields...), '}')
	entry := t.file.Entry(r.line, job, cmp.Or(r.fault, fault))
	if entry.Row.Cells = r; len(in.labels) == 0 {
		return entry
	}
	labels := []byte{'{'}
	for i, place := range in.labels {
		label, err := in.labellers[i].label(r.cell(place))
		if r.fault != "" && place >= 0 {
			label = []byte(`""`) // it cannot be read, and counts as missed
		} else if err != nil {
			label, entry.Row.BadLabel = quoted(r.cell(place).text), fmt.Errorf("column %.48q: %w", in.columns[place].name, err)
		}
		labels = appendField(labels, in.labellers[i].question.Key, label)
	}
	entry.Row.Labels = append(labels, '}')
	return entry
}

// holdsPictures goes by most of the cells, so that a mistyped name is an error and not a text.
func (c column) holdsPictures() bool { return c.pictures*2 > c.filled }

// stateOf opens a job. One column of text is its state, and several are an object. Numbers go in as
// text, so that the prompt is the same in every format.
func (in *Input) stateOf(r row) (job []byte, fault string) {
	var pictures []string
	state, object, texts, filled := []byte(`""`), []byte{'{'}, 0, false
	for i, place := range in.state {
		c, name := r.cell(place), in.options.State[i]
		if filled = filled || !c.isBlank(); in.columns[place].holdsPictures() {
			picture := c.picture()
			if pictures = append(pictures, string(quoted(picture))); picture == "" {
				fault = fmt.Sprintf("the column %.48q holds pictures, and %.48q names none", name, c.spelled())
			}
			continue
		}
		if state = quoted(unpadded(c.spelled())); c.kind == nested {
			state = []byte(c.text)
		}
		object, texts = appendField(object, name, state), texts+1
	}
	if texts > 1 {
		state = append(object, '}')
	}
	if !filled {
		fault = "the row has nothing in " + listed(in.options.State)
	}
	if job = []byte{'{'}; texts > 0 {
		job = appendField(job, "state", state)
	}
	if pictures != nil {
		job = appendField(job, "images", []byte("["+strings.Join(pictures, ",")+"]"))
	}
	return job, fault
}

// unpadded drops the spaces around a line. Those of a longer text may be a tree's indentation.
func unpadded(text string) string {
	if line := strings.TrimSpace(text); !strings.Contains(line, "\n") {
		return line
	}
	return text
}
