package templated

import (
	"cmp"
	_ "embed"
	"encoding/binary"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/family/readout"
	"github.com/s1q/s1q/engine/model"
	"github.com/s1q/s1q/messages"
)

var (
	//go:embed karpo.jinja
	karpoTemplate string
	//go:embed listed.jinja
	listedTemplate string
)

func withListed(source string) string {
	return strings.Replace(source, "{# listed #}\n", listedTemplate, 1)
}

const karpoPictureTokens = 560

var karpoKeys = regexp.MustCompile(`^(template|codes|token_ids|attention|marker|temperatures|max_pixels|readout_dtype|format_version)$`)

// ReadKarpo reads a checkpoint whose decision_config.json names a template.
func ReadKarpo(folder fs.FS) (*family.Family, error) {
	var c struct {
		Codes        []string
		Attention    string
		Temperatures map[messages.QuestionType]float64
	}
	var keys map[string]any
	if err := cmp.Or(
		checkpoint.ReadSettings(folder, readout.ConfigFile, &keys, map[string]any{"template": "karpo-blocks-v1", "format_version": 1}),
		checkpoint.ReadSettings(folder, readout.ConfigFile, &c, nil),
	); err != nil {
		return nil, err
	}
	temperature, err := byType("temperatures", c.Temperatures)
	if err := cmp.Or(family.CheckKeys(keys, karpoKeys), checkAttention("attention", c.Attention), err); err != nil {
		return nil, fmt.Errorf("%s: %w", readout.ConfigFile, err)
	}
	matrix, values, err := readout.ReadMatrix(folder, len(c.Codes))
	if err != nil {
		return nil, err
	}
	identity, _ := binary.Append(nil, binary.LittleEndian, values) // floats have a fixed size
	config := readConfig(folder)
	s := &spec{
		name: "karpo", file: "s1q itself", source: withListed(karpoTemplate), builtIn: true, labels: forEveryType(c.Codes), falseFirst: true,
		head: &head{ReadOut: model.ReadOut{Matrix: matrix}, softcap: softcapOf(config)}, arrange: arrangeForKarpo,
	}
	// Only the 31B was trained on pictures. An adapter has no config.
	form := checkpoint.Form{Area: checkpoint.Area{Tokens: karpoPictureTokens}}
	if config != nil && config["model_type"] != "gemma4" {
		form = checkpoint.Form{TextOnly: true}
	}
	return s.complete(family.Family{
		Form: form, BlockMask: c.Attention == bidirectional, Outputs: len(c.Codes),
		Temperature: temperature, Identity: identity,
	})
}

// softcapOf is the bound that a model's output head puts on its logits, or 0. An adapter has no config.
func softcapOf(config map[string]any) float64 {
	const ofGemma4 = 30
	if config == nil {
		return ofGemma4
	}
	softcap, _ := config["final_logit_softcapping"].(float64)
	if inner, nested := config["text_config"].(map[string]any); nested {
		return cmp.Or(softcapOf(inner), softcap)
	}
	return softcap
}

const bidirectional = "bidirectional"

func checkAttention(key, value string) error {
	if value != "causal" && value != bidirectional {
		return fmt.Errorf("%s is %q, but s1q has only causal and %s", key, value, bidirectional)
	}
	return nil
}
