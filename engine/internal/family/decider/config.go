package decider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/messages"
)

// ConfigFile marks a Decider.
const ConfigFile = "decider_config.json"

const mostPixels = 768 * 768

type config struct {
	Temperature json.Number                       `json:"temperature"`
	ByType      map[messages.QuestionType]float64 `json:"temperature_by_type"`
	ByOptions   map[string]float64                `json:"temperature_by_options"`
	Isolated    bool                              `json:"isolated_levels"`
	Images      bool                              `json:"images"`
	Second      struct{ Below float64 }           `json:"second_reading"`
}

// plainLayout has the settings that would choose another prompt, with the values that do not.
var plainLayout = map[string]any{"layout": "plain", "chat_template": false, "schema_first": false}

// Read reads a Decider's settings.
func Read(folder fs.FS) (*family.Family, error) {
	c := config{Temperature: "1"}
	if err := checkpoint.ReadSettings(folder, ConfigFile, &c, plainLayout); err != nil {
		return nil, err
	}
	usual, _ := c.Temperature.Float64() // one out of range is infinite
	temperature, err := c.temperature(usual)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ConfigFile, err)
	}
	f := &family.Family{
		Name: "decider", Form: checkpoint.Form{OwnPrompt: true, TextOnly: !c.Images}, Outputs: family.MostOptions, StateFirst: true,
		Confidence: messages.ConfidenceMargin, Temperature: temperature, Identity: fmt.Append(nil, usual, c.ByType, c.ByOptions, c.Isolated), Bind: c.bind,
	}
	if c.Second.Below > 0 { // of the authors' servers, only that for vLLM heeds it
		f.Warnings = []string{ConfigFile + ": second_reading is not used: each question is asked once, however unsure its answer"}
	}
	if c.Images {
		f.Form.TowerFolder, f.Form.Area.Most = "vision", mostPixels
	}
	return f, nil
}

func (c config) temperature(usual float64) (family.Temperature, error) {
	err := family.CheckTemperature("temperature", usual)
	for kind, temperature := range c.ByType {
		if kind != messages.TypeChoice && kind != messages.TypeNoul && kind != messages.TypeScore {
			return nil, fmt.Errorf("temperature_by_type has the unknown type %q", kind)
		}
		err = cmp.Or(err, family.CheckTemperature("temperature_by_type."+string(kind), temperature))
	}
	if c.ByOptions == nil || err != nil {
		return func(kind messages.QuestionType, _ int) float64 { return cmp.Or(c.ByType[kind], usual) }, err
	}
	a, hasA := c.ByOptions["a"]
	b, hasB := c.ByOptions["b"]
	least, hasLeast := c.ByOptions["min"]
	if !hasA || !hasB || len(c.ByOptions) > 3 || len(c.ByOptions) == 3 && !hasLeast {
		return nil, errors.New("temperature_by_options must have a and b, and may have min")
	}
	if !hasLeast {
		least = 0.05
	}
	byOptions := func(_ messages.QuestionType, options int) float64 { return max(least, a+b*math.Log(float64(options))) }
	return byOptions, family.CheckTemperature("temperature_by_options.min", least)
}
