// Package demo plays a short episode against a simulated site, in the three tasks that the demo
// model was trained on. It is not a public API.
//
// The wording and the drawing follow tests/reference/demo_tasks.py. The model knows no other.
package demo

import (
	"cmp"
	"strings"

	"github.com/s1q/s1q/messages"
)

const (
	questionKey = "next"

	abstain = "Abstain"
	submit  = "Submit"
	retry   = "Click Retry"
	wait    = "Wait"
	done    = "Click Done"
)

// view is what an agent sees at one step, and what it may do.
type view struct {
	goal    string
	tree    []string // the lines of an accessibility tree, or else
	dialog  *dialog  // a screenshot
	actions []string
}

// field is a form's text box. It is empty when it has no value.
type field struct{ name, value string }

func click(page string) string { return "Click " + page }
func fill(name string) string  { return "Fill " + name }

func linksView(goal string, pages []string) view {
	v := view{goal: goal}
	for _, page := range pages {
		v.tree = append(v.tree, "- Link "+page)
		v.actions = append(v.actions, click(page))
	}
	v.actions = append(v.actions, abstain)
	return v
}

func formView(fields []field) view {
	v := view{goal: "Complete the form"}
	for _, f := range fields {
		v.tree = append(v.tree, "- Edit "+f.name+": "+cmp.Or(f.value, "empty"))
		v.actions = append(v.actions, fill(f.name))
	}
	v.actions = append(v.actions, submit)
	return v
}

func dialogView(d dialog) view {
	return view{goal: "Answer the dialog", dialog: &d, actions: []string{retry, wait, done}}
}

// job asks for the next action. Each option's key is its label.
func (v view) job() (*messages.Job, error) {
	question := messages.Choice(questionKey, v.goal)
	for _, action := range v.actions {
		question.Options = append(question.Options, messages.Option{Key: action})
	}
	job := &messages.Job{Questions: []messages.Question{question}}
	if v.dialog == nil {
		job.State = messages.String(strings.Join(v.tree, "\n"))
		return job, nil
	}
	var err error
	job.Image, err = v.dialog.screenshot()
	return job, err
}
