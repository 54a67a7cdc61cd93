package templated

import (
	"cmp"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/internal/family"
	"github.com/s1q/s1q/engine/internal/prompt"
	"github.com/s1q/s1q/messages"
)

// Name is that of the family with Transformers' files. Each of them is optional.
const (
	Name         = "template"
	SettingsFile = "decision.json"
	TemplateFile = "decision_template.jinja"
)

//go:embed plain.jinja
var plainTemplate string

type settings struct {
	Labels      map[messages.QuestionType][]string `json:"labels"`
	Temperature map[messages.QuestionType]float64  `json:"temperature"`
	NoulOptions []string                           `json:"noul_options"`
	Sanitize    bool                               `json:"sanitize_control_tokens"`
	Adapter     string                             `json:"adapter"`
	Template    string                             `json:"chat_template"`
	// Attention is s1q's own.
	Attention string `json:"attention"`
}

var settingKeys = regexp.MustCompile(`^(labels|temperature|noul_options|sanitize_control_tokens|adapter|chat_template|attention)$`)

// HasJEVHead takes a config.json.
func HasJEVHead(config map[string]any) bool { return config["model_type"] == checkpoint.JEVType }

// Read reads a checkpoint with either of Transformers' files, or with a JEV head.
func Read(folder fs.FS) (*family.Family, error) {
	given, err := readSettings(folder)
	if err != nil {
		return nil, err
	}
	config := readConfig(folder)
	s := &spec{
		name: Name, file: SettingsFile, source: given.Template, labels: given.Labels, falseFirst: given.NoulOptions[0] == "false",
		apart: given.Sanitize, dropsMarks: !given.Sanitize,
	}
	if err := s.readTemplate(folder); err != nil {
		return nil, err
	}
	f := family.Family{Adapter: given.Adapter, BaseTokenizer: given.Adapter != "", BothWays: attendsBothWays(config), BlockMask: given.Attention == "blocks"}
	f.Form.AnyMask = true
	if f.Temperature, err = byType("temperature", given.Temperature); err != nil {
		return nil, fmt.Errorf("%s: %w", SettingsFile, err)
	}
	switch {
	case f.BothWays && given.Attention != "":
		return nil, fmt.Errorf("%s: attention is %s, but is_causal is false in %s", SettingsFile, given.Attention, checkpoint.ConfigFile)
	case f.BlockMask && !strings.Contains(s.source, prompt.StateMark):
		return nil, fmt.Errorf("%s: attention is blocks, so the template must write %s where the state block ends", SettingsFile, prompt.StateMark)
	case HasJEVHead(config):
		if f.Outputs, f.Identity, err = s.readJEVHead(folder); err != nil {
			return nil, err
		}
	}
	return s.complete(f)
}

func readSettings(folder fs.FS) (settings, error) {
	given, keys := settings{Sanitize: true}, map[string]any{}
	if _, err := fs.Lstat(folder, SettingsFile); !errors.Is(err, fs.ErrNotExist) {
		if err := cmp.Or(checkpoint.ReadSettings(folder, SettingsFile, &keys, nil), checkpoint.ReadSettings(folder, SettingsFile, &given, nil)); err != nil {
			return given, err
		}
	}
	if err := cmp.Or(family.CheckKeys(keys, settingKeys), given.complete(folder)); err != nil {
		return given, fmt.Errorf("%s: %w", SettingsFile, err)
	}
	return given, nil
}

func (s *settings) complete(folder fs.FS) error {
	labels := forEveryType(family.Codes()[:26])
	labels[messages.TypeNoul] = []string{"Yes", "No"}
	for kind, own := range s.Labels {
		if err := checkType("labels", kind); err != nil {
			return err
		}
		if len(own) > 0 {
			labels[kind] = own[:min(len(own), family.MostOptions)]
		}
	}
	if s.Labels = labels; s.NoulOptions == nil {
		s.NoulOptions = []string{"true", "false"}
	}
	if s.Adapter != "" {
		s.Adapter = path.Clean(s.Adapter)
		if _, err := fs.Stat(folder, path.Join(s.Adapter, checkpoint.AdapterConfigFile)); err != nil || s.Adapter == "." {
			return fmt.Errorf("adapter is %q, which is no subfolder with an %s", s.Adapter, checkpoint.AdapterConfigFile)
		}
	}
	switch {
	case !slices.Equal(slices.Sorted(slices.Values(s.NoulOptions)), []string{"false", "true"}):
		return fmt.Errorf("noul_options is %q, but must have true and false, in either order", s.NoulOptions)
	case !slices.Contains([]string{"", "causal", "blocks"}, s.Attention):
		return fmt.Errorf("attention is %q, but s1q has only causal and blocks", s.Attention)
	}
	return nil
}

func (s *spec) readTemplate(folder fs.FS) error {
	if _, err := fs.Lstat(folder, TemplateFile); errors.Is(err, fs.ErrNotExist) {
		if s.source == "" {
			s.file, s.source, s.builtIn, s.printsState = "s1q itself", plainTemplate, true, true
		}
		return nil
	}
	text, err := checkpoint.ReadText(folder, TemplateFile)
	if err == nil && !utf8.Valid(text) {
		err = fmt.Errorf("%s is not UTF-8; save it in that encoding", TemplateFile)
	}
	s.file, s.source = TemplateFile, string(text)
	return err
}

func attendsBothWays(config map[string]any) bool {
	inner, nested := config["text_config"].(map[string]any)
	return config["is_causal"] == false || nested && attendsBothWays(inner)
}

// readJEVHead lets the weights be absent, since a download asks for the family before it fetches them.
func (s *spec) readJEVHead(folder fs.FS) (rows int, identity []byte, _ error) {
	var config struct {
		Offsets map[messages.QuestionType]int
		Softcap float64
		Rows    int `json:"num_verbalizers"`
	}
	if err := checkpoint.ReadSettings(folder, checkpoint.ConfigFile, &config, nil); err != nil {
		return 0, nil, err
	}
	if rows = cmp.Or(config.Rows, 24); config.Offsets == nil {
		config.Offsets = map[messages.QuestionType]int{messages.TypeNoul: 0, messages.TypeScore: 2, messages.TypeChoice: 8}
	}
	for _, kind := range questionTypes {
		if offset, given := config.Offsets[kind]; !given || offset < 0 || offset >= rows || config.Softcap < 0 {
			return 0, nil, fmt.Errorf("%s: offsets must give each of %s a row among the %d of num_verbalizers, and softcap must be above 0", checkpoint.ConfigFile, questionTypes, rows)
		}
	}
	s.head = &head{offsets: config.Offsets, softcap: config.Softcap}
	weight, bias, err := checkpoint.ReadJEVHead(folder)
	if errors.Is(err, fs.ErrNotExist) {
		s.head.absent = fmt.Errorf("its head lies among the weights: %w", err)
		return rows, nil, nil
	}
	if err == nil && (len(weight.Shape) != 2 || weight.Shape[0] != rows || !slices.Equal(bias.Shape, []int{rows})) {
		err = fmt.Errorf("%s and %s have the shapes %v and %v, but num_verbalizers is %d", weight.Name, bias.Name, weight.Shape, bias.Shape, rows)
	}
	if err != nil {
		return 0, nil, err
	}
	weights, weightErr := checkpoint.FiniteValues(weight)
	biases, biasErr := checkpoint.FiniteValues(bias)
	s.head.Matrix, s.head.biases = weight, biases
	identity, err = binary.Append(nil, binary.LittleEndian, slices.Concat(weights, biases))
	return rows, identity, cmp.Or(weightErr, biasErr, err)
}
