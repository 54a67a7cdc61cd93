// Package weights sizes up and fingerprints a model without loading it.
package weights

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/families"
)

// Summary describes a checkpoint with its adapters.
type Summary struct {
	// Fingerprint tells sets of weights apart, wherever and however they are stored. It reads a
	// sample of every tensor, which training changes, and all of a family's head and temperatures. It
	// is no check against damage.
	Fingerprint string
	Family      string
	Pictures    bool     // it has a vision tower that is used
	Adapters    []string // those found: text and multimodal, or plain
	Parameters  int64    // of the base model
}

// Summarize opens and checks a checkpoint and a folder of adapters, which may be nil.
func Summarize(base, adapters fs.FS) (Summary, error) {
	family, err := families.Recognise(base, adapters)
	if err != nil {
		return Summary{}, err
	}
	c, err := family.Form.Open(base)
	if err != nil {
		return Summary{}, err
	}
	summary, err := summarize(c, family, adapters)
	return summary, errors.Join(err, c.Close())
}

func summarize(c *checkpoint.Checkpoint, family *families.Family, adapters fs.FS) (Summary, error) {
	summary := Summary{Family: family.Name, Pictures: c.Config.Vision != nil}
	digest := sha256.New()
	digest.Write(family.Identity)
	if err := c.Sample(digest); err != nil {
		return Summary{}, err
	}
	for _, tensor := range c.Tensors {
		summary.Parameters += int64(tensor.Len())
	}
	for _, folder := range adapterFolders(adapters) {
		adapter, err := c.OpenAdapter(adapters, folder)
		if err == nil {
			err = adapter.Sample(digest, folder)
		}
		if err != nil {
			return Summary{}, err
		}
		summary.Adapters = append(summary.Adapters, strings.Replace(folder, ".", "plain", 1))
	}
	summary.Fingerprint = fmt.Sprintf("%.6x", digest.Sum(nil))
	return summary, nil
}

func adapterFolders(adapters fs.FS) []string {
	if adapters == nil {
		return nil
	}
	text, multimodal := checkpoint.AdapterFolders(adapters)
	return slices.DeleteFunc(slices.Compact([]string{text, multimodal}), func(folder string) bool { return folder == "" })
}
