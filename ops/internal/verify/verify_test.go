package verify

import (
	"errors"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/s1q/s1q/engine"
	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/tests/harness"
)

// fault changes one row of a kernel's result.
type fault func(kernel string, row []float32, batch *device.Batch)

// faulty is the CPU device with a fault, and it claims the precision of a card.
type faulty struct {
	*cpu.Device
	precision string
	fault     fault
}

func (f faulty) Info() device.Info {
	info := f.Device.Info()
	info.Precision = f.precision
	return info
}

func (f faulty) Run(batch *device.Batch, language func(device.Ops)) ([][]float32, error) {
	rows := 0
	for _, sequence := range batch.Sequences {
		rows += len(sequence.Tokens)
	}
	return f.Device.Run(batch, func(ops device.Ops) { language(faultyOps{ops, f, batch, rows}) })
}

func (f faulty) RunTower(batch *device.ImageBatch, tower func(device.Ops)) error {
	rows := 0
	for _, image := range batch.Images {
		rows += image.Patches()
	}
	return f.Device.RunTower(batch, func(ops device.Ops) { tower(faultyOps{ops, f, nil, rows}) })
}

type faultyOps struct {
	device.Ops
	device faulty
	batch  *device.Batch
	rows   int
}

func (o faultyOps) spoil(kernel string, out device.Buffer) {
	values := harness.Must(o.device.ReadBuffer(out, o.rows))
	for row := range slices.Chunk(values, len(values)/o.rows) {
		o.device.fault(kernel, row, o.batch)
	}
	harness.Check(o.device.WriteBuffer(out, values))
}

func (o faultyOps) Attention(out, projected device.Buffer, layer device.AttentionLayer) {
	o.Ops.Attention(out, projected, layer)
	o.spoil("attention", out)
}

func (o faultyOps) DeltaRule(out, projected device.Buffer, layer device.DeltaLayer) {
	o.Ops.DeltaRule(out, projected, layer)
	o.spoil("delta rule", out)
}

func (o faultyOps) CutPatches(out device.Buffer, format device.PixelFormat) {
	o.Ops.CutPatches(out, format)
	o.spoil("tower", out)
}

// rounding is no fault: it is what a card does.
func rounding(_ string, row []float32, _ *device.Batch) {
	for i, value := range row {
		row[i] = math.Float32frombits((math.Float32bits(value) + 1<<15) &^ (1<<16 - 1))
	}
}

// losing leaves half of a kernel's columns unwritten.
func losing(spoilt string) fault {
	return func(kernel string, row []float32, _ *device.Batch) {
		if kernel == spoilt {
			clear(row[:len(row)/2])
		}
	}
}

func notFinite(_ string, row []float32, _ *device.Batch) { row[0] = float32(math.NaN()) }

// nudging adds an error that is far within every limit, to some batches alone.
func nudging(applies func(*device.Batch) bool) fault {
	return func(_ string, row []float32, batch *device.Batch) {
		if batch != nil && applies(batch) {
			row[0] += 1e-4
		}
	}
}

func openTiny(dev device.Device) (*engine.Engine, error) {
	return engine.Open(dev, engine.Options{
		Checkpoint: os.DirFS(harness.Path("tests/testdata/tiny/base")), Adapters: os.DirFS(harness.Path("tests/testdata/tiny/adapters")),
		Name: "tiny", CacheBytes: 16 << 20,
	})
}

func TestACorruptedKernelFailsTheVerification(t *testing.T) {
	jobs := []Job{ticket(0), ticket(1), stripes(256, 256)}
	for name, c := range map[string]struct {
		precision string
		fault     fault
		fails     string // one of the checks that do
	}{
		"rounding":           {"bf16", rounding, ""},
		"rounding in fp32":   {"fp32", rounding, "largest error"},
		"attention":          {"bf16", losing("attention"), "largest error"},
		"the delta rule":     {"bf16", losing("delta rule"), "mean error"},
		"attention in FP8":   {"fp8", losing("attention"), "mean error"},
		"not finite":         {"fp8", notFinite, "answered"},
		"beside a neighbour": {"bf16", nudging(func(b *device.Batch) bool { return len(b.Sequences) > 2 }), "batched"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tested := harness.Must(openTiny(faulty{cpu.New(1), c.precision, c.fault}))
			defer tested.Close()
			reference := func() (*engine.Engine, error) { return openTiny(cpu.New(1)) }
			report := harness.Must(Verification{Tested: tested, OpenReference: reference, Jobs: jobs}.Run(t.Context()))
			found := slices.ContainsFunc(report.Checks, func(check Check) bool { return check.Name == c.fails && check.Verdict == Failed })
			if report.Passed != (c.fails == "") || !report.Passed && !found {
				t.Errorf("want a failure of %q, got\n%s", c.fails, report)
			}
		})
	}
}

func TestTheToyFindsACorruptedKernel(t *testing.T) {
	for name, c := range map[string]struct {
		fault fault
		want  error
	}{
		"rounding":       {rounding, nil},
		"attention":      {losing("attention"), ErrWrongAnswers},
		"the delta rule": {losing("delta rule"), ErrWrongAnswers},
		"the tower":      {losing("tower"), ErrWrongAnswers},
		"not finite":     {notFinite, ErrWrongAnswers},
	} {
		for _, precision := range []string{"bf16", "fp8"} {
			mean, err := Toy(func() (device.Device, error) { return faulty{cpu.New(1), precision, c.fault}, nil })
			if !errors.Is(err, c.want) {
				t.Errorf("%s in %s: got an error of %g and %v, want %v", name, precision, mean, err, c.want)
			}
		}
	}
}
