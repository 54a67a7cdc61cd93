package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/messages"
)

// shelf is an engine with a folder of adapters, which the test polls by hand.
type shelf struct {
	*Engine
	t      *testing.T
	folder string
}

func openShelf(t *testing.T, dev *tap, options Options) shelf {
	folder := t.TempDir()
	options.ExtraAdapters, options.pollInterval = os.DirFS(folder), time.Hour
	return shelf{open(t, dev, options), t, folder}
}

// put replaces a subfolder, or with nil removes it, and lets the engine notice.
func (s shelf) put(name string, files fs.FS) {
	s.t.Helper()
	must(s.t, os.RemoveAll(filepath.Join(s.folder, name)))
	if files != nil {
		must(s.t, os.CopyFS(filepath.Join(s.folder, name), files))
	}
	must(s.t, errors.Join(s.extras.poll(), s.extras.poll()))
}

func asking(model string, job *messages.Job) *messages.Job {
	named := *job
	named.Model = model
	return &named
}

func servedAlone(t *testing.T, adapters fs.FS, job *messages.Job) []messages.Answer {
	options := tinyOptions()
	options.Adapters, options.CacheBytes = adapters, 0
	return decide(t, open(t, &tap{}, options), job).Answers
}

func TestManyAdaptersOnFewSlotsAnswerAsEachDoesAlone(t *testing.T) {
	options, mostInPass := tinyOptions(), 0
	options.AdapterSlots = 5
	var queued sync.WaitGroup
	s := openShelf(t, &tap{beforeRun: func(batch *device.Batch) error {
		queued.Wait()
		distinct := map[device.Adapter]bool{}
		for _, sequence := range batch.Sequences {
			distinct[sequence.Adapter] = true
		}
		mostInPass = max(mostInPass, len(distinct))
		return nil
	}}, options)

	jobs := []*messages.Job{textJob("a"), imageJob(256, 256)}
	models := map[string]fs.FS{"lab/tiny": options.Adapters}
	for i, rank := range []int{16, 4, 64, 16, 20, 16} {
		name, f := fmt.Sprint("app-", i), newFineTune(t, uint64(i)).update(usualModules, rank, 2).set("r", rank)
		if i == 3 {
			f.update("lm_head|in_proj_[a-z]+", rank, 2)
		}
		models[name] = f.in([][]string{{"."}, {"text", "multimodal"}}[i%2]...)
		s.put(name, models[name])
	}
	var group errgroup.Group
	queued.Add(2 * len(models))
	for name, adapters := range models {
		for i, job := range jobs {
			want := servedAlone(t, adapters, job)
			group.Go(func() error {
				// A text job is sized once, when it is queued.
				request := Request{Job: asking(name, job), Sized: func(int) { queued.Done() }}
				if i > 0 {
					request.Priority, request.Sized = messages.Bulk, nil
					queued.Done()
				}
				result, err := s.Decide(t.Context(), request)
				if err == nil && (!reflect.DeepEqual(result.Answers, want) || !strings.HasPrefix(result.Model, name+"@")) {
					err = fmt.Errorf("%s answered %v for %s, want %v", result.Model, result.Answers, name, want)
				}
				return err
			})
		}
	}
	must(t, group.Wait())
	if placed := s.Stats().PlacedAdapters; mostInPass < 2 || placed < int64(len(models)) {
		t.Errorf("a pass had at most %d adapters, and %d were placed", mostInPass, placed)
	}
}

func TestAReplacedAdapterSharesNothingWithTheOldOne(t *testing.T) {
	running, release := make(chan struct{}, 100), make(chan struct{})
	s := openShelf(t, &tap{beforeRun: func(*device.Batch) error {
		running <- struct{}{}
		<-release
		return nil
	}}, tinyOptions())
	job := textJob(digits(rand.New(rand.NewPCG(1, 1)), 700), choice("a", "", 3), choice("b", "", 2))
	first, second := newFineTune(t, 1).usual(), newFineTune(t, 1).usual()
	// One value differs, far from the middle of its tensor.
	second.tensors[peftPrefix+"model.language_model.layers.0.mlp.up_proj.lora_B.weight"].values[0]++
	s.put("app", first.in("."))
	oldName := s.Models()[1].Name

	// A job that has begun ends on its adapter, though that has left.
	var begun *messages.Result
	var group errgroup.Group
	group.Go(func() (err error) {
		begun, err = s.Decide(t.Context(), Request{Job: job, Model: oldName})
		return err
	})
	<-running
	s.put("app", second.in("."))
	close(release)
	must(t, group.Wait())
	if begun.Model != oldName+":text" || !reflect.DeepEqual(begun.Answers, servedAlone(t, first.in("."), job)) {
		t.Errorf("the job under way was answered by %s with %v", begun.Model, begun.Answers)
	}
	if _, err := s.Decide(t.Context(), Request{Job: job, Model: oldName}); !errors.Is(err, ErrModelGone) {
		t.Errorf("the old name gave %v", err)
	}

	replaced := decide(t, s.Engine, asking("app", job))
	if replaced.Model == begun.Model || replaced.Meta.CachedTokens != begun.Meta.CachedTokens ||
		!reflect.DeepEqual(replaced.Answers, servedAlone(t, second.in("."), job)) {
		t.Errorf("the replacement, %s, skipped %d tokens and answered %v", replaced.Model, replaced.Meta.CachedTokens, replaced.Answers)
	}
	s.put("app", first.in("."))
	if back := decide(t, s.Engine, asking("app", job)); back.Model != begun.Model || back.Meta.CachedTokens <= begun.Meta.CachedTokens {
		t.Errorf("the first weights came back as %s, and skipped %d tokens", back.Model, back.Meta.CachedTokens)
	}
	s.put("app", nil)
	rejects(t, s.Engine, asking("app", job), messages.CodeInvalid, "not served here")
}

func TestABrokenAdapterHarmsNoOther(t *testing.T) {
	options := tinyOptions()
	options.AdapterSlots = 2
	s := openShelf(t, &tap{}, options)
	fresh := func() *fineTune { return newFineTune(t, 1).update("q_proj", 16, 2) }
	good, halfCopied, diverged := fresh().in("."), fresh().in("."), fresh()
	weights := halfCopied[checkpoint.AdapterWeightsFile]
	weights.Data = weights.Data[:len(weights.Data)/2]
	for _, tensor := range diverged.tensors {
		tensor.values[1] = float32(math.NaN())
	}
	s.put("good", good)
	before := decide(t, s.Engine, asking("good", textJob("a")))

	broken := map[string]fs.FS{
		"good": halfCopied, "half": halfCopied, "empty": fstest.MapFS{}, "diverged": diverged.in("."),
		"wide": newFineTune(t, 1).update("q_proj", 33, 2).set("r", 33).in("."), "jev-latest": good, "tiny": good, "a@b": good,
	}
	for name, files := range broken {
		s.put(name, files)
		if !slices.Contains(s.Stats().BrokenAdapters, name) {
			t.Errorf("%s is not reported", name)
		}
	}
	if after := decide(t, s.Engine, asking("good", textJob("a"))); len(s.Models()) != 2 || after.Model != before.Model || !reflect.DeepEqual(after.Answers, before.Answers) {
		t.Errorf("the models are %v, and %s answered %v", s.Models(), after.Model, after.Answers)
	}
	s.put("half", good)
	if decide(t, s.Engine, asking("half", textJob("a"))); slices.Contains(s.Stats().BrokenAdapters, "half") {
		t.Error("a mended folder is still reported")
	}
}

func TestAnExtraModelHasItsOwnKindsAndOneNameEverywhere(t *testing.T) {
	options, files := tinyOptions(), newFineTune(t, 1).usual().in("text", "multimodal")
	options.Adapters = without{options.Adapters, "multimodal"}
	s := openShelf(t, &tap{}, options)
	s.put("app", files)
	rejects(t, s.Engine, imageJob(256, 256), messages.CodeInvalid, "only text jobs")
	decide(t, s.Engine, asking("app", imageJob(256, 256)))

	options.Adapters, options.Name, options.Kinds = nil, "other@2", []messages.Kind{messages.Text}
	other := openShelf(t, &tap{}, options)
	other.put("app", files)
	options.Checkpoint = newFineTune(t, 2).checkpointOf(newFineTune(t, 2).usual().merged())
	otherBase := openShelf(t, &tap{}, options)
	otherBase.put("app", files)
	if a, b, c := s.Models()[1], other.Models()[1], otherBase.Models()[1]; a.Name != b.Name || a.Name == c.Name || len(b.Kinds) != 1 || !a.Extra {
		t.Errorf("one base has %v and %v, and another %v", a, b, c)
	}
}

func TestTheFolderIsFollowedUnasked(t *testing.T) {
	options, folder := tinyOptions(), t.TempDir()
	options.ExtraAdapters, options.pollInterval = os.DirFS(folder), time.Millisecond
	e := open(t, &tap{hollow: true}, options)
	must(t, os.CopyFS(filepath.Join(folder, "app"), options.Adapters))
	for deadline := time.Now().Add(time.Minute); len(e.Models()) == 1; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the adapter was never served")
		}
	}
}

type merging struct{ device.Device }

func (merging) Info() device.Info { return device.Info{AdapterMode: device.Merged} }

func TestAFolderThatCannotBeServedStopsTheStart(t *testing.T) {
	for want, setup := range map[string]struct {
		device device.Device
		folder fs.FS
	}{
		"needs the adapter mode separate": {merging{cpu.New(1)}, fstest.MapFS{}},
		"is itself an adapter":            {cpu.New(1), tinyOptions().Adapters},
		"no such file":                    {cpu.New(1), os.DirFS(filepath.Join(t.TempDir(), "absent"))},
	} {
		options := tinyOptions()
		options.ExtraAdapters = setup.folder
		if _, err := Open(setup.device, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnAdapterReplacedFileByFileIsTheOldOneOrTheNew(t *testing.T) {
	const config, weights, processor = checkpoint.AdapterConfigFile, checkpoint.AdapterWeightsFile, "preprocessor_config.json"
	version := func(seed uint64, folder string) fstest.MapFS {
		files := newFineTune(t, seed).update("q_proj", 16, 2).set("lora_alpha", 32*seed).in(folder)
		files[path.Join(folder, processor)] = &fstest.MapFile{Data: fmt.Appendf(nil, `{"max_pixels": %d}`, 100_000*seed)}
		return files
	}
	s := openShelf(t, &tap{}, tinyOptions())
	nameNow := func() string { return s.Models()[1].Name }
	for _, folder := range []string{".", "text"} {
		old, fresh := version(1, folder), version(2, folder)
		s.put("app", fresh)
		freshName := nameNow()
		for _, order := range [][]string{{config, weights, processor}, {weights, processor, config}, {processor, config, weights}} {
			s.put("app", old)
			want := nameNow()
			for i, file := range order {
				file = path.Join(folder, file)
				must(t, os.WriteFile(filepath.Join(s.folder, "app", file), fresh[file].Data, 0o600))
				must(t, errors.Join(s.extras.poll(), s.extras.poll(), s.extras.poll()))
				if i == len(order)-1 {
					want = freshName
				}
				if got, waits := nameNow(), len(s.Stats().BrokenAdapters) > 0; got != want || waits == (want == freshName) {
					t.Errorf("after %v in %s it serves %s, not %s; reported: %t", order[:i+1], folder, got, want, waits)
				}
			}
		}
	}
}

func TestEachAdapterHasItsOwnTemperatureAndPictureSize(t *testing.T) {
	s, f := openShelf(t, &tap{}, tinyOptions()), newFineTune(t, 1).usual()
	plain, own := f.in("."), f.in(".")
	own["preprocessor_config.json"] = &fstest.MapFile{Data: []byte(`{"size": {"longest_edge": 65536}}`)}
	s.put("own", own)
	s.put("plain", plain)
	// The file that the user writes needs no new weights.
	must(t, os.WriteFile(filepath.Join(s.folder, "own", "s1q.json"), []byte(`{"temperature": 3}`), 0o600))
	must(t, errors.Join(s.extras.poll(), s.extras.poll()))

	job, bySettings := imageJob(512, 384), tinyOptions()
	bySettings.Adapters, bySettings.ImagePixels, bySettings.Temperatures = plain, 65536, map[messages.QuestionType]float64{messages.TypeChoice: 3}
	if got, want := decide(t, s.Engine, asking("own", job)), decide(t, open(t, &tap{}, bySettings), job); !reflect.DeepEqual(got.Answers, want.Answers) {
		t.Errorf("with its own files it gives %v, and with the settings %v", got.Answers, want.Answers)
	}
	if got, want := decide(t, s.Engine, asking("plain", job)).Answers, servedAlone(t, plain, job); !reflect.DeepEqual(got, want) {
		t.Errorf("its neighbour gives %v, and alone %v", got, want)
	}
}
