package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"time"

	"github.com/rs/zerolog"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/device"
	"github.com/s1q/s1q/engine/families"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/picture"
	"github.com/s1q/s1q/messages"
)

// AutoCache is the Options.CacheBytes that takes a share of the device's free memory.
const AutoCache = -1

const (
	gpuBatchTokens = 2048
	// The CPU gains nothing from a larger batch, and short jobs would wait for it.
	cpuBatchTokens = 512
	batchSequences = 64
)

// Options say what to load and how to serve it.
type Options struct {
	Checkpoint fs.FS // the weights and the tokenizer
	Adapters   fs.FS // a PEFT folder, or one with text/, multimodal/ or both; nil runs the base model
	// ExtraAdapters, if set, has a subfolder like Adapters for each further model. It is followed
	// while the engine runs, and needs a device whose adapters are separate.
	ExtraAdapters fs.FS
	// AdapterSlots is the device's room for adapters when there are ExtraAdapters. 0 means 32, or
	// fewer where those do not fit.
	AdapterSlots int
	// AutoAdapterMode lets a device that would merge adapters keep them separate, to save memory.
	AutoAdapterMode bool

	// Family, if set, overrules the one that s1q.json or Origin would give.
	Family string
	Origin families.Origin

	// Name names the weights in results, which add ":text" or ":multimodal".
	Name string
	// Fingerprint adds @ and a fingerprint to Name.
	Fingerprint bool
	// Revision is a preset's. It is added in the same way, unless Fingerprint is set or another
	// option changes the preset's answers.
	Revision string
	// Aliases are other names that a job may ask for.
	Aliases []string
	// Kinds restricts the jobs that are answered. Empty means all that the model can.
	Kinds []messages.Kind

	// DeviceBytes bounds all that the process takes of the device's memory. 0 sets no bound.
	DeviceBytes int64
	// CacheBytes is the device memory for prefixes that later jobs may share. With 0, only the
	// prompts of one job share anything.
	CacheBytes int64
	// HostCacheBytes is the host memory for prefixes that the device has no room for. AutoCache
	// takes a share on a GPU, and none on the CPU.
	HostCacheBytes int64
	// BatchTokens is the most tokens in a pass, a multiple of 64. 0 suits the device.
	BatchTokens int
	// Limits are the defaults if left zero. The engine applies those on pixels and tokens.
	Limits messages.Limits
	// PixelLimitGiven keeps Limits.Pixels from giving way to save memory, even at its default value.
	PixelLimitGiven bool
	// PromptLimitGiven does the same for Limits.PromptTokens.
	PromptLimitGiven bool
	// ImagePixels shrinks larger screenshots to this area. 0 resizes as the reference does.
	ImagePixels int
	// Confidence is the family's if left empty.
	Confidence messages.Confidence
	// Temperatures replace the checkpoint's, for the types of question that they have.
	Temperatures map[messages.QuestionType]float64

	// ReferenceControlTokens lets a job's text become control tokens where it spells them.
	ReferenceControlTokens bool
	// Tokenizer is "library", "go", or for the best one linked, "auto" or "".
	Tokenizer string
	// FileSplitPattern splits text as tokenizer.json says, which the reference does not.
	FileSplitPattern bool

	// Observe, if set, is called after each pass. The device waits for it to return.
	Observe func(Pass)
	// ObservePreparation, if set, is told how long each job took to decode and tokenize.
	ObservePreparation func(messages.Kind, time.Duration)
	Log                zerolog.Logger

	pollInterval time.Duration // of ExtraAdapters
	// baseArea is the checkpoint's, and pictureArea the first model's.
	baseArea, pictureArea checkpoint.Area
	merge                 int // the tower's, for device.Capacity
	family                *family.Family
}

func (o Options) complete(info device.Info) (Options, error) {
	o.Limits = cmp.Or(o.Limits, messages.DefaultLimits())
	if info.Kind == "cpu" {
		o.BatchTokens = cmp.Or(o.BatchTokens, cpuBatchTokens)
	}
	o.BatchTokens = cmp.Or(o.BatchTokens, gpuBatchTokens)
	o.pollInterval = cmp.Or(o.pollInterval, pollInterval)
	switch {
	case o.Checkpoint == nil:
		return o, errors.New("no checkpoint was given")
	case o.ExtraAdapters != nil && info.AdapterMode != device.Separate:
		return o, fmt.Errorf("a folder of adapters needs the adapter mode %s, not %s", device.Separate, info.AdapterMode)
	case o.AdapterSlots < 0 || o.AdapterSlots > math.MaxInt16:
		return o, fmt.Errorf("there cannot be %d slots for adapters", o.AdapterSlots)
	case o.DeviceBytes < 0:
		return o, fmt.Errorf("the device cannot be bounded to %d bytes", o.DeviceBytes)
	case o.CacheBytes < AutoCache:
		return o, fmt.Errorf("the cache cannot have %d bytes", o.CacheBytes)
	}
	if err := checkBatchTokens(o.BatchTokens); err != nil {
		return o, err
	}
	err := o.recognise()
	return o, err
}

// follow takes on the bounds of the checkpoint and of its adapter. It returns the config as they leave it.
func (o *Options) follow(config checkpoint.Config) checkpoint.Config {
	o.Limits.PromptTokens = min(o.Limits.PromptTokens, config.MaxPositions)
	if o.baseArea = config.PictureArea; config.Vision == nil {
		return config
	}
	o.merge = config.Vision.Merge
	var err error
	if o.pictureArea, err = o.family.Form.AdaptedArea(o.baseArea, o.Adapters); err != nil {
		config.Vision, config.UnfitVision = nil, fmt.Errorf("the adapter's %w", err)
	}
	return config
}

func (o Options) pictureLimits() picture.Limits { return o.limitsWithin(o.pictureArea) }

func (o Options) limitsWithin(area checkpoint.Area) picture.Limits {
	return picture.Limits{Pixels: o.Limits.Pixels, ResizePixels: o.ImagePixels, LeastArea: area.Least, MostArea: area.Most, Tokens: area.Tokens}
}

func checkBatchTokens(tokens int) error {
	if tokens <= 0 || tokens%device.BlockTokens != 0 {
		return fmt.Errorf("a batch's tokens must be a positive multiple of %d, not %d", device.BlockTokens, tokens)
	}
	return nil
}
