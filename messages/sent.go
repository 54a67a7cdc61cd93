package messages

import (
	"reflect"
	"slices"
	"strings"
)

// texts are the parts of a job in which decoding replaces placeholders.
type texts struct {
	state     Value
	questions []Question
}

func textsOf(job *Job) texts {
	questions := slices.Clone(job.Questions)
	for i := range questions {
		questions[i].Options = slices.Clone(questions[i].Options)
	}
	return texts{job.State, questions}
}

// sentTexts pairs a body's texts with what they became, which shows whether the job has changed since.
type sentTexts struct {
	before, after texts
	pictures      int
	names         []string
}

// AsSent returns a decoded job with the texts that its body had: before the names of its pictures
// became words, and with a state that says nothing still there. Some models have their own rules for
// both. The names are those of Images, or nil if they have none.
//
// It returns the job itself if a picture came from inside the state, if only some have names, or if
// the job's texts were changed after decoding.
func (j *Job) AsSent() (_ *Job, names []string) {
	if j.sent == nil || j.State != j.sent.after.state || len(j.Images()) != j.sent.pictures {
		return j, nil
	}
	job := *j
	job.State, job.Questions, job.sent = j.sent.before.state, nil, nil
	for _, question := range j.Questions {
		i := slices.IndexFunc(j.sent.after.questions, func(q Question) bool { return q.Key == question.Key })
		if i < 0 || !reflect.DeepEqual(question, j.sent.after.questions[i]) {
			return j, nil
		}
		job.Questions = append(job.Questions, j.sent.before.questions[i])
	}
	return &job, slices.Clone(j.sent.names)
}

// keepSent notes a job's texts. The function that it returns is for when they have been resolved.
func (p *placeholders) keepSent(job *Job, besideState int) (resolved func()) {
	var names []string
	for _, i := range p.aliased {
		names = append(names, p.pictures[i].alias)
	}
	distinct := len(slices.Compact(slices.Sorted(slices.Values(names))))
	if besideState == 0 || besideState != len(p.shown) || names != nil && distinct != besideState {
		return func() {}
	}
	before := textsOf(job)
	if p.markPrefix != "" {
		onlyMarks := *p
		onlyMarks.aliases = strings.NewReplacer()
		before.state = before.state.withStrings(onlyMarks.resolve)
	}
	return func() {
		if names != nil || job.State != before.state {
			job.sent = &sentTexts{before, textsOf(job), besideState, names}
		}
	}
}
