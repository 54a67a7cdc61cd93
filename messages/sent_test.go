package messages_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/messages"
)

// reencoded returns a job, and what it is after a trip through each encoding.
func reencoded(t *testing.T, job *messages.Job) []*messages.Job {
	t.Helper()
	jobs := []*messages.Job{job}
	for _, encoding := range []messages.Encoding{messages.JSON, messages.MessagePack} {
		again, err := messages.DecodeJob(mustEncode(t, job, encoding), encoding, messages.DefaultLimits())
		if err != nil {
			t.Fatal(err)
		}
		jobs = append(jobs, again)
	}
	return jobs
}

func TestAJobKeepsItsTextsAsSent(t *testing.T) {
	for _, c := range []struct{ fields, state, names string }{
		{`"state":{"photo":"shot"},"assets":{"shot":{"data_base64":"$A"}}`, `{"photo": "shot"}`, "shot"},
		{`"state":"b, then a","assets":{"a":"$A","b":"$B"}`, "b, then a", "a b"},
		{`"state":["<image:1>",{"x":{"y":"$B"}}],"media":["$A"]`, withFiles(`["<image:1>", {"x": {"y": "$B"}}]`), "<image:1>"},
		{`"state":"shot","assets":{"shot":"$A"}`, "", ""},
		{`"state":{},"images":["$A"]`, "{}", ""},
		{`"state":"a","assets":{"a":"$A"},"image":"$B"`, "image 1", ""},
		{`"state":{"image":"$B","x":"a"},"assets":{"a":"$A"}`, `{"x": "image 2"}`, ""},
	} {
		for _, job := range reencoded(t, mustDecode(t, withFields(c.fields))) {
			sent, names := job.AsSent()
			if sent.State.Text() != c.state || strings.Join(names, " ") != c.names {
				t.Errorf("%s was sent as %s, with the names %q", c.fields, sent.State.Text(), names)
			}
		}
	}
}

func TestAChangedJobIsNotEncodedAsItWasSent(t *testing.T) {
	for name, change := range map[string]func(*messages.Job){
		"state":    func(job *messages.Job) { job.State = messages.String("new") },
		"label":    func(job *messages.Job) { job.Questions[0].Options[0].Label = messages.String("new") },
		"question": func(job *messages.Job) { job.Questions = append(job.Questions, messages.Noul("new", "")) },
		"pictures": func(job *messages.Job) { job.MoreImages = [][]byte{job.Image} },
	} {
		job := mustDecode(t, withFields(`"state":"see shot","assets":{"shot":"$A"}`))
		change(job)
		if sent, names := job.AsSent(); sent != job || names != nil {
			t.Errorf("a change of the %s was lost", name)
		}
	}
}

func TestANoulTellsAGivenYesFromAMissingOne(t *testing.T) {
	built := &messages.Job{State: messages.String("x"), Questions: []messages.Question{messages.Noul("q", "")}}
	built.Questions[0].Options[1].Label = messages.String("Dry")
	for job, want := range map[*messages.Job][]string{
		built: {"", "Dry"},
		mustDecode(t, withQuestion(`{"type":"noul"}`)):                                       {"", ""},
		mustDecode(t, withQuestion(`{"type":"noul","criteria":{"true":"Yes","false":""}}`)):  {"Yes", ""},
		mustDecode(t, withQuestion(`{"type":"noul","criteria":{"true":"No","false":"No"}}`)): {"No", "No"},
	} {
		for _, job := range reencoded(t, job) {
			q := &job.Questions[0]
			if got := []string{q.GivenLabel(0).Text(), q.GivenLabel(1).Text()}; !slices.Equal(got, want) {
				t.Errorf("the labels are %q, not %q", got, want)
			}
		}
	}
}
