package cpu

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/checkpoint/checkpointtest"
	"github.com/s1q/s1q/engine/cpu/internal/kernel"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/internal/picture"
)

const (
	tiny      = "../../tests/testdata/tiny/"
	imagePad  = 773
	tolerance = 0.0002
)

// example is a prompt and what Transformers answers to it in fp32.
type example struct {
	Tokens        []int32   `json:"token_ids"`
	Probabilities []float64 `json:"probabilities"`
}

type referenceJob struct {
	Name      string
	Questions []struct{ Prompts []example }
	State     any
}

func readLines[T any](t *testing.T, name string) (lines []T) {
	file, err := os.Open(tiny + name)
	must(t, err)
	defer file.Close()
	for decoder := json.NewDecoder(file); decoder.More(); {
		var line T
		must(t, decoder.Decode(&line))
		lines = append(lines, line)
	}
	return lines
}

// referenceJobs leaves those with a list of images to the engine's tests, since it places them.
func referenceJobs(t *testing.T) (jobs []referenceJob) {
	expected := readLines[referenceJob](t, "expected.jsonl")
	for i, job := range readLines[struct{ State, Images any }](t, "jobs.jsonl") {
		if expected[i].State = job.State; job.Images == nil {
			jobs = append(jobs, expected[i])
		}
	}
	return jobs
}

func referenceJobNamed(t *testing.T, name string) referenceJob {
	jobs := referenceJobs(t)
	return jobs[slices.IndexFunc(jobs, func(job referenceJob) bool { return job.Name == name })]
}

func (j referenceJob) first() example {
	return j.Questions[0].Prompts[0]
}

func tinyRig(t *testing.T, kernels kernel.Set) *rig {
	var source checkpointtest.Random
	var err error
	source.Checkpoint, err = checkpoint.Form{}.Open(os.DirFS(tiny + "base"))
	must(t, err)
	defer source.Close()
	source.Text, err = source.OpenAdapter(os.DirFS(tiny+"adapters"), checkpoint.TextAdapter)
	must(t, err)
	source.Multimodal, err = source.OpenAdapter(os.DirFS(tiny+"adapters"), checkpoint.MultimodalAdapter)
	must(t, err)
	dev := New(0)
	dev.kernels = kernels
	return newRig(t, dev, source, 2400, 8160)
}

// screenshot runs the tower over a job's image.
func (r *rig) screenshot(job referenceJob) device.Image {
	_, encoded, _ := strings.Cut(job.State.(map[string]any)["image"].(string), ",")
	file, err := base64.StdEncoding.DecodeString(encoded)
	must(r, err)
	opened, err := picture.Open([][]byte{file}, picture.Limits{Pixels: 1 << 24})
	must(r, err)
	decoded, err := opened[0].Decode()
	must(r, err)
	image := r.image(decoded.Width, decoded.Height, decoded.Pixels)
	r.encode(0, r.model.TowerSteps(), image)
	return image
}

// distance is the largest difference in any probability, or NaN.
func (e example) distance(logits []float32) float64 {
	var sum, largest float64
	for _, logit := range logits[:len(e.Probabilities)] {
		sum += math.Exp(float64(logit))
	}
	for i, want := range e.Probabilities {
		largest = max(largest, math.Abs(math.Exp(float64(logits[i]))/sum-want))
	}
	return largest
}

func (r *rig) distance(job referenceJob) (largest float64) {
	r.reset()
	adapter, prompt := textAdapter, r.prompt
	if offset := slices.Index(job.first().Tokens, imagePad); offset >= 0 {
		image := r.screenshot(job)
		adapter = imageAdapter
		prompt = func(tokens []int32) device.Sequence { return r.imagePrompt(tokens, offset, image) }
	}
	for _, question := range job.Questions {
		for _, example := range question.Prompts {
			largest = max(largest, example.distance(r.run(adapter, prompt(example.Tokens))[0]))
		}
	}
	return largest
}

func TestProbabilitiesMatchTransformers(t *testing.T) {
	// The fastest kernels take every job, and the others a few of both kinds.
	few := []string{"tokens-193", "shortest", "drawn-256x256"}
	for _, kernels := range kernel.Available() {
		t.Run(kernels.Name(), func(t *testing.T) {
			r := tinyRig(t, kernels)
			largest, texts, images := 0.0, 0, 0
			for _, job := range referenceJobs(t) {
				if kernels != kernel.Best() && !slices.Contains(few, job.Name) {
					continue
				}
				distance := r.distance(job)
				if !(distance <= tolerance) {
					t.Errorf("%s: a probability is off by %g", job.Name, distance)
				}
				largest = max(largest, distance)
				if r.used.FeatureRows > 0 {
					images++
				} else {
					texts++
				}
			}
			t.Logf("%d text and %d image jobs, off by at most %.2g", texts, images, largest)
			if texts == 0 || images == 0 {
				t.Error("a kind of job went untested")
			}
		})
	}
}

// The tolerance is worth something only if the usual faults exceed it.
func TestFaultsExceedTheTolerance(t *testing.T) {
	r := tinyRig(t, kernel.Best())
	text, screen := referenceJobNamed(t, "tokens-193").first(), referenceJobNamed(t, "drawn-256x512")
	resumeAfter := func(spoil func(device.LayerState)) float64 {
		head, tail := r.split(r.prompt(text.Tokens), 192)
		r.run(textAdapter, head)
		for layer := range r.layout.DeltaLayers {
			state, err := r.ReadState(tail.Resume, layer)
			must(t, err)
			spoil(state)
			must(t, r.WriteState(tail.Resume, layer, state))
		}
		return text.distance(r.run(textAdapter, tail)[0])
	}
	if distance := resumeAfter(func(device.LayerState) {}); !(distance <= tolerance) {
		t.Errorf("a state that was only read and written back is off by %g", distance)
	}

	flat := r.imagePrompt(screen.first().Tokens, slices.Index(screen.first().Tokens, imagePad), r.screenshot(screen))
	flat.Positions = r.prompt(flat.Tokens).Positions
	for dropped, distance := range map[string]float64{
		"the recurrent state":  resumeAfter(func(state device.LayerState) { clear(state.Recurrent) }),
		"the convolution rows": resumeAfter(func(state device.LayerState) { clear(state.Convolution) }),
		"the adapter":          text.distance(r.run(noAdapter, r.prompt(text.Tokens))[0]),
		"the image positions":  screen.first().distance(r.run(imageAdapter, flat)[0]),
	} {
		t.Logf("without %s: off by %.2g", dropped, distance)
		if !(distance > 2*tolerance) {
			t.Errorf("dropping %s goes unseen", dropped)
		}
	}
}
