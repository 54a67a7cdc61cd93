package engine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/families/familytest"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/inputtest"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/engine/internal/tokenizer"
	"github.com/s1q/s1q/messages"
)

// familyModel is the small one, or with S1Q_TEST_FAMILIES=folder that of family_weights.py over
// S1Q_TEST_FAMILIES_BASE, with the files of family_expect.py. A family that the folder lacks stays small.
func familyModel(t *testing.T, name string) familytest.Model {
	switch folder := os.Getenv("S1Q_TEST_FAMILIES"); {
	case folder == "" || !exists(filepath.Join(folder, name)):
		return familytest.Write(t, name)
	case name == "kev":
		return familytest.Model{Checkpoint: os.Getenv("S1Q_TEST_FAMILIES_BASE"), Adapter: filepath.Join(folder, name)}
	default:
		return familytest.Model{Checkpoint: filepath.Join(folder, name)}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func familyOptions(m familytest.Model) Options {
	options := tinyOptions()
	if options.Checkpoint, options.Adapters = os.DirFS(m.Checkpoint), nil; m.Adapter != "" {
		options.Adapters = os.DirFS(m.Adapter)
	}
	if onGPU {
		options.CacheBytes = 1 << 30
	}
	options.Limits.PromptTokens, options.BatchTokens, options.ReferenceControlTokens = 8192, 512, true
	return options
}

// expectation is a job with what its family's reference answers.
type expectation struct {
	job         *messages.Job
	Name        string
	InputTokens int `json:"input_tokens"`
	Questions   []expectedAnswer
}

// expectedAnswer has the reference's probabilities in fp32, and in each way that a GPU computes.
type expectedAnswer struct {
	Probabilities []float64
	BF16          []float64          `json:"bf16_merged"`
	BF16Separate  []float64          `json:"bf16_separate"`
	FP8           []float64          `json:"fp8_merged"`
	FP8Separate   []float64          `json:"fp8_separate"`
	LabelMass     map[string]float64 `json:"label_mass"`
}

// chosenWay is the key for how the environment has a GPU compute.
func chosenWay() string {
	mode := "_merged"
	if os.Getenv("S1Q_TEST_SEPARATE") == "1" {
		mode = "_separate"
	}
	return cmp.Or(os.Getenv("S1Q_TEST_PRECISION"), "bf16") + mode
}

func (a expectedAnswer) in(way string) []float64 {
	if way == "bf16_separate" && a.BF16Separate == nil { // the families' files have one mode
		return a.BF16
	}
	return map[string][]float64{"bf16_merged": a.BF16, "bf16_separate": a.BF16Separate, "fp8_merged": a.FP8, "fp8_separate": a.FP8Separate}[way]
}

// readExpectations takes a file of answers, with a line for each job in the other files.
func readExpectations(t *testing.T, answers string, jobs ...string) (all []expectation) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(inputtest.Read(t, answers)))
	for _, file := range jobs {
		for line := range bytes.Lines(inputtest.Read(t, file)) {
			x := expectation{job: decodeJob(t, string(line))}
			must(t, decoder.Decode(&x))
			all = append(all, x)
		}
	}
	return all
}

func expectations(t *testing.T, m familytest.Model, keep func(expectation) bool) []expectation {
	t.Helper()
	all := readExpectations(t, filepath.Join(m.Own(), "expected.jsonl"), filepath.Join(m.Own(), "jobs.jsonl"))
	return slices.DeleteFunc(all, func(x expectation) bool { return !keep(x) })
}

func decodeJob(t *testing.T, body string) *messages.Job {
	t.Helper()
	job, err := messages.DecodeJob([]byte(body), messages.JSON, messages.DefaultLimits())
	must(t, err)
	return job
}

func probabilitiesOf(answer messages.Answer) (values []float64) {
	if answer.Type == messages.TypeNoul {
		return []float64{answer.Noul, 1 - answer.Noul}
	}
	for _, p := range answer.Probabilities {
		values = append(values, p.Value)
	}
	return values
}

// judge sends the jobs all at once, and applies the device's limits of docs/performance.md.
func judge(t *testing.T, e *Engine, expected []expectation) error {
	t.Helper()
	results := make([]*messages.Result, len(expected))
	var group errgroup.Group
	for i, x := range expected {
		group.Go(func() (err error) {
			results[i], err = e.Decide(t.Context(), Request{Job: x.job})
			return err
		})
	}
	must(t, group.Wait())
	var largest, sum, peerLargest, peerSum, count, flippedLead, mass, peerMass, massSum, peerMassSum float64
	way := chosenWay()
	for i, x := range expected {
		if got := results[i].Usage.InputTokens; got != x.InputTokens {
			t.Fatalf("%s has %d tokens, and the reference %d", x.Name, got, x.InputTokens)
		}
		for q, want := range x.Questions {
			answer := results[i].Answers[q]
			got := probabilitiesOf(answer)
			if answer.Rounds != 0 || len(got) != len(want.Probabilities) {
				t.Fatalf("%s: %+v", x.Name, answer)
			}
			if x.job.LabelMass && answer.LabelMass == nil {
				t.Fatalf("%s has no label mass", x.Name)
			}
			peer := want.in(way)
			if peer == nil && onGPU {
				t.Fatalf("the reference has not answered %s in %s", x.Name, way)
			} else if peer == nil { // the CPU's limit does not depend on it
				peer = want.Probabilities
			}
			if exact := want.LabelMass["probabilities"]; answer.LabelMass != nil && exact > 0 {
				ours, theirs := math.Abs(math.Log(*answer.LabelMass/exact)), math.Abs(math.Log(cmp.Or(want.LabelMass[way], exact)/exact))
				mass, peerMass, massSum, peerMassSum = max(mass, ours), max(peerMass, theirs), massSum+ours, peerMassSum+theirs
			}
			for option, p := range want.Probabilities {
				ours, theirs := math.Abs(got[option]-p), math.Abs(peer[option]-p)
				largest, peerLargest, sum, peerSum, count = max(largest, ours), max(peerLargest, theirs), sum+ours, peerSum+theirs, count+1
			}
			if ranked := slices.Sorted(slices.Values(want.Probabilities)); want.Probabilities[slices.Index(got, slices.Max(got))] != ranked[len(ranked)-1] {
				flippedLead = max(flippedLead, ranked[len(ranked)-1]-ranked[len(ranked)-2])
			}
		}
	}
	figures := fmt.Sprintf("%d jobs: largest error %.7f, mean %.7f; the reference in %s has %.5f and %.7f", len(expected), largest, sum/count, way, peerLargest, peerSum/count)
	allowance := 2*peerLargest + 0.01
	if mass > 0 { // its logarithm is held to the limit that a probability has
		figures += fmt.Sprintf("; label mass off by a factor of %.6f, and there by %.6f; its errors add up to %.4f and %.4f", math.Exp(mass), math.Exp(peerMass), massSum, peerMassSum)
	}
	if !onGPU && max(largest, mass) <= cpuTolerance || onGPU && mass <= 2*peerMass+0.01 && largest <= allowance && sum <= 1.5*peerSum && flippedLead <= 2*allowance {
		t.Log(figures)
		return nil
	}
	return fmt.Errorf("%w: %s", errDiffers, figures)
}

func parallelOnCPU(t *testing.T) {
	if !onGPU {
		t.Parallel()
	}
}

// showingOtherQuestions have a prompt that depends on what else the job asks.
var showingOtherQuestions = []string{"d3-ultra", "knowline", "karpo", "sieve", "template-joint"}

// TestFamilies runs on the device that the environment names.
func TestFamilies(t *testing.T) {
	for _, name := range familytest.Names {
		t.Run(name, func(t *testing.T) {
			parallelOnCPU(t)
			m, dev := familyModel(t, name), &tap{}
			e := openChosen(t, dev, familyOptions(m))
			for _, kind := range allKinds {
				expected := expectations(t, m, func(x expectation) bool { return x.job.Kind() == kind })
				if served := slices.Contains(e.Models()[0].Kinds, kind); served != (len(expected) > 0) {
					t.Fatalf("%s jobs are served: %v, but the reference has answered %d", kind, served, len(expected))
				} else if served {
					t.Run(string(kind), func(t *testing.T) { must(t, judge(t, e, expected)) })
				}
			}
			if onGPU {
				poison(e, dev)
			}
			if onGPU || !slices.Contains([]string{"decider-listed", "kev-full", "pplx-v1.1", "d3-ultra", "karpo", "template-plain", "jev"}, name) { // each runs as another does
				t.Run("bits", func(t *testing.T) { testFamilyBits(t, e, slices.Contains(showingOtherQuestions, name)) })
			}
		})
	}
}

// testFamilyBits has steps of an episode, a prompt whose read rows fall in several passes, and pictures.
func testFamilyBits(t *testing.T, e *Engine, wholeJobs bool) {
	random, step := rand.New(rand.NewPCG(1, 0)), 70
	if onGPU {
		step = 700
	}
	page := digits(random, 3*step)
	questions := []messages.Question{choice("next", "Go", 3), messages.Noul("done", "Done?"), messages.Score("risk", "Risk?", "low", "high")}
	requests := []Request{{Job: textJob("Saved", choice("many", "", min(step, 255)))}}
	for i := range 3 {
		requests = append(requests, Request{Job: textJob(page[:(i+1)*step]+strconv.Itoa(i), questions[i:]...), Episode: "form"})
	}
	if slices.Contains(e.Kinds(), messages.Image) {
		requests = append(requests, Request{Job: &messages.Job{Image: noise(1, 256, 256), Questions: questions[:2]}})
	}
	var alone []known
	if must(t, e.Retune(0, e.options.BatchTokens)); wholeJobs {
		for _, request := range requests {
			alone = append(alone, known{request, decide(t, e, request.Job).Answers})
		}
	} else {
		alone = learn(t, e, requests...)
	}
	before := e.Stats().CachedTokens
	replay(t, e, alone)
	if skipped := e.Stats().CachedTokens - before; (skipped == 0) != e.options.family.BothWays {
		t.Errorf("%d tokens came from the cache", skipped)
	}
}

// TestFamiliesNoticeFaults shows that TestFamilies can fail, on either device.
func TestFamiliesNoticeFaults(t *testing.T) {
	spoiled := func(name, file string, changes map[string]any, temperatures map[messages.QuestionType]float64) func(*testing.T) {
		return func(t *testing.T) {
			m := familytest.Write(t, name)
			if file != "" {
				familytest.Edit(t, m.Own(), file, changes)
			}
			options := familyOptions(m)
			options.Temperatures = temperatures
			expected := expectations(t, m, func(x expectation) bool { return x.Name == "four-questions" })
			notices(t, judge(t, openChosen(t, &tap{}, options), expected))
		}
	}
	t.Run("d3 run causally", spoiled("d3", "decision_config.json", map[string]any{"attention_mode": nil}, nil))
	t.Run("d3 without its temperature", spoiled("d3", "decision_config.json", map[string]any{"temperature": nil}, nil))
	t.Run("decider without those by options", spoiled("decider-listed", "decider_config.json", map[string]any{"temperature_by_options": nil}, nil))
	t.Run("decider without those by type", spoiled("decider", "decider_config.json", map[string]any{"temperature_by_type": nil}, nil))
	t.Run("kev without its temperature", spoiled("kev", "", nil, map[messages.QuestionType]float64{messages.TypeChoice: 1}))
	t.Run("d3-ultra without those by questions", spoiled("d3-ultra", "decision_config.json", map[string]any{"temperature_by_questions": nil}, nil))
	t.Run("karpo without its temperatures", spoiled("karpo", "decision_config.json", map[string]any{"temperatures": nil}, nil))
	t.Run("karpo without its cap", spoiled("karpo", "config.json", map[string]any{"final_logit_softcapping": nil}, nil))
	t.Run("sieve without its temperatures", spoiled("sieve", "", nil, map[messages.QuestionType]float64{messages.TypeChoice: 1, messages.TypeNoul: 1}))
	t.Run("template without its temperatures", spoiled("template", "decision.json", map[string]any{"temperature": nil}, nil))
	t.Run("template without its adapter", spoiled("template", "decision.json", map[string]any{"adapter": nil}, nil))
	t.Run("jev without its cap", spoiled("jev", "config.json", map[string]any{"softcap": nil}, nil))
}

// misled changes each prompt of an Asker.
type misled struct {
	family.Asker
	change func(*prompt.Prompt)
}

func (m misled) Ask(job *prompt.Job, question *messages.Question, temperature family.Temperature) (*family.Round, error) {
	round, err := m.Asker.Ask(job, question, temperature)
	for i := 0; err == nil && i < len(round.Prompts); i++ {
		m.change(&round.Prompts[i])
	}
	return round, err
}

// TestFamiliesNoticeAWrongMask does for the block mask what TestFamiliesNoticeFaults does for the files.
func TestFamiliesNoticeAWrongMask(t *testing.T) {
	for _, name := range []string{"slot", "d3-turbo", "karpo"} {
		m := familytest.Write(t, name)
		expected := expectations(t, m, func(x expectation) bool { return x.job.Kind() == messages.Text && x.InputTokens < 2000 })
		t.Run(name+" run causally", func(t *testing.T) {
			options := familyOptions(m)
			must(t, options.recognise())
			options.family.BlockMask = false
			notices(t, judge(t, openChosen(t, &tap{}, options), expected))
		})
		t.Run(name+" with a state block that is a token short", func(t *testing.T) {
			e := openChosen(t, &tap{}, familyOptions(m))
			own, right := e.examiner.kinds[messages.Text], decide(t, e, expected[0].job)
			own.Asker = misled{own.Asker, func(p *prompt.Prompt) { p.State = max(p.State-1, 0) }}
			if e.examiner.kinds[messages.Text] = own; !onGPU {
				notices(t, judge(t, e, expected))
			} else if reflect.DeepEqual(decide(t, e, expected[0].job).Answers, right.Answers) {
				// It moves an answer by about 0.002, which bf16's own rounding hides from the reference.
				t.Error("the device gives the same bits")
			}
		})
	}
}

func TestTokensEqualTheFixtures(t *testing.T) {
	for _, pair := range [][2]string{
		{"prompts-decider.json", "decider"}, {"decider-tokens.json", "decider"}, {"prompts-kev.json", "kev"}, {"kev-4b.json", "kev"},
		{"prompts-d3.json", "d3"}, {"prompts-pplx-v1.json", "pplx-v1"}, {"prompts-chat.json", "chat"},
		{"prompts-slot.json", "slot"}, {"prompts-knowline.json", "knowline"}, {"prompts-knowline.json", "knowline-once"},
	} {
		fixture, name := pair[0], pair[1]
		t.Run(name+" "+fixture, func(t *testing.T) {
			var file struct {
				Cases []struct {
					Name        string
					Request     json.RawMessage
					Rows        [][]int32
					Once        [][]int32 `json:"rows_once"`
					State       int       `json:"state_tokens"`
					LabelIDs    [][]int32 `json:"label_ids"`
					InputTokens int       `json:"input_tokens"`
				}
			}
			must(t, json.Unmarshal(inputtest.Read(t, inputtest.Outside(t, "families/"+fixture)), &file))
			previewer := previewWithRealTokenizer(t, name)
			for _, c := range file.Cases {
				var compact bytes.Buffer
				must(t, json.Compact(&compact, c.Request))
				preview, err := previewer.Preview(t.Context(), decodeJob(t, inOurContract.Replace(compact.String())))
				must(t, err)
				var rows [][]int32
				for _, prompt := range preview.Prompts {
					if rows = append(rows, prompt.IDs); prompt.State != c.State {
						t.Errorf("%s has a state block of %d tokens, not %d", c.Name, prompt.State, c.State)
					}
				}
				if name == "knowline-once" {
					c.Rows = c.Once
				}
				if c.Rows != nil && !slices.EqualFunc(rows, c.Rows, slices.Equal) {
					t.Errorf("%s:\n got %v\nwant %v", c.Name, rows, c.Rows)
				}
				if c.LabelIDs != nil && !slices.EqualFunc(labelIDs(t, previewer, decodeJob(t, compact.String())), c.LabelIDs, slices.Equal) {
					t.Errorf("%s: its labels are not %v", c.Name, c.LabelIDs)
				}
				if c.Rows == nil && tokensWithStateOnce(rows) != c.InputTokens {
					t.Errorf("%s has %d tokens, not %d", c.Name, tokensWithStateOnce(rows), c.InputTokens)
				}
			}
		})
	}
}

func labelIDs(t *testing.T, previewer *Previewer, job *messages.Job) (ids [][]int32) {
	x := previewer.engine.examiner
	for i := range job.Questions {
		round, err := x.Ask(x.For(job), &job.Questions[i], nil)
		must(t, err)
		ids = append(ids, nil)
		for _, place := range round.Prompts[0].Labels {
			ids[i] = append(ids[i], x.ReadOut().Tokens[place])
		}
	}
	return ids
}

// inOurContract respells what only Decider's own server accepts, as the request that it reads it as.
var inOurContract = strings.NewReplacer(
	`"state":true`, `"state":"true"`, `"type":"bool"`, `"type":"noul"`, `{"false":false}`, `{"false":"false"}`,
	`"options":["a","b"]`, `"type":"choice","criteria":{"a":null,"b":null}`, `{"10":"bad","2":"fine"}`, `["fine","bad"]`,
)

// tokensWithStateOnce is how the authors count Kev's. Their rows part right after the question's first token.
func tokensWithStateOnce(rows [][]int32) int {
	const questionStart = 248061
	count := len(rows[0])
	for _, row := range rows[1:] {
		count += len(row) - slices.Index(row, questionStart)
	}
	return count
}

func previewWithRealTokenizer(t *testing.T, name string) *Previewer {
	previewer := previewerOf(t, withRealTokenizer(t, name))
	if ids := previewer.engine.examiner.ReadOut().Tokens; name == "decider" && !slices.Equal(ids, realCodes(t).IDs) {
		t.Errorf("the codes have the ids %v", ids)
	}
	return previewer
}

type answerCodes struct {
	Codes []string
	IDs   []int32 `json:"token_ids"`
}

func realCodes(t testing.TB) (codes answerCodes) {
	must(t, json.Unmarshal(inputtest.Read(t, inputtest.Outside(t, "families/answer-codes.json")), &codes))
	return codes
}

// withRealTokenizer is good only for a Previewer.
func withRealTokenizer(t testing.TB, name string) Options {
	m := familytest.Write(t, strings.TrimSuffix(name, "-once"))
	for _, file := range tokenizer.Files() {
		must(t, os.RemoveAll(filepath.Join(m.Checkpoint, file)))
	}
	must(t, os.CopyFS(m.Checkpoint, inputtest.Tokenizer(t, "real")))
	must(t, os.WriteFile(filepath.Join(m.Checkpoint, "config.json"), inputtest.Read(t, inputtest.Outside(t, "models/Qwen3.5-4B.config.json")), 0o644))
	options := familyOptions(m)
	switch {
	case name == "slot":
		var additions map[string]any
		must(t, json.Unmarshal(inputtest.Read(t, filepath.Join(m.Checkpoint, "config-additions.json")), &additions))
		familytest.Edit(t, m.Checkpoint, "config.json", additions)
	case strings.HasPrefix(name, "knowline"):
		options.Family = name
	case strings.HasPrefix(name, "d3") || name == "pplx-v1":
		codes := realCodes(t)
		familytest.Edit(t, m.Checkpoint, "decision_config.json", map[string]any{"codes": codes.Codes, "token_ids": codes.IDs})
	}
	return options
}

// The lengths are those in a public record of what the authors' runtime prepares.
func TestD3TurbosStateBlockEndsWhereItsAuthorsEndIt(t *testing.T) {
	previewer := previewWithRealTokenizer(t, "d3-turbo")
	for state, want := range map[string][2]int{
		`"Please refund a duplicate charge. This is not urgent."`:                          {56, 102},
		`{"ticket": "重复扣费", "urgent": true, "amount": 2, "extra": [null, "<|im_start|>"]}`: {73, 119},
	} {
		job := decodeJob(t, `{"state": `+state+`, "questions": {"q": {"type": "noul", "instructions": "Does the state explicitly report urgency?"}}}`)
		preview, err := previewer.Preview(t.Context(), job)
		if must(t, err); [2]int{preview.Prompts[0].State, preview.Tokens} != want {
			t.Errorf("%s: the block has %d of %d tokens, not %v", state, preview.Prompts[0].State, preview.Tokens, want)
		}
	}
}
