package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

// pattern is one of Python's regular expressions, which may look ahead and behind.
type pattern struct {
	text     string
	compiled *regexp2.Regexp
}

// compilePattern puts text in place of the %s of a frame.
func compilePattern(frame, text string) (pattern, error) {
	// Only Python lets a repeat's lower bound be left out.
	compiled, err := regexp2.Compile(fmt.Sprintf(frame, strings.ReplaceAll(text, "{,", "{0,")), regexp2.RE2)
	if err != nil {
		return pattern{}, fmt.Errorf("the module pattern %q: %w", text, err)
	}
	compiled.MatchTimeout = 5 * time.Second // it backtracks
	return pattern{text, compiled}, nil
}

// match returns nil if there is none.
func (p pattern) match(module string) (*regexp2.Match, error) {
	match, err := p.compiled.FindStringMatch(module)
	if err != nil {
		return nil, fmt.Errorf("the module pattern %q: %w", p.text, err)
	}
	return match, nil
}

// modulePatterns gives some modules their own value. As in PEFT, a key is a pattern for the last
// parts of a module's name, and the first key that matches wins.
type modulePatterns []modulePattern

type modulePattern struct {
	pattern
	value float64
}

func (p *modulePatterns) UnmarshalJSON(text []byte) error {
	var values map[string]float64
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	// The map has lost the keys' order.
	tokens := json.NewDecoder(bytes.NewReader(text))
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		key, isKey := token.(string)
		if !isKey {
			continue
		}
		name, err := compilePattern(`^(.*\.)?(%s)$`, key)
		if err != nil {
			return err
		}
		if values[key] <= 0 {
			return fmt.Errorf("the module pattern %q has the value %g, which must be positive", key, values[key])
		}
		*p = append(*p, modulePattern{name, values[key]})
	}
	return nil
}

func (p modulePatterns) find(module string, otherwise float64) (float64, error) {
	for _, pattern := range p {
		if match, err := pattern.match(module); match != nil || err != nil {
			return pattern.value, err
		}
	}
	return otherwise, nil
}

// moduleSet is written as one pattern for whole names, or as a list of their last parts.
type moduleSet struct {
	whole   *pattern
	endings []string
}

func (s *moduleSet) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &s.endings) == nil {
		return nil
	}
	var one string
	if err := json.Unmarshal(text, &one); err != nil {
		return fmt.Errorf("%.100s is neither a module pattern nor a list of modules", text)
	}
	if strings.EqualFold(one, "all-linear") {
		one = `(?!.*(lm_head|patch_embed\.)).*`
	}
	whole, err := compilePattern(`^(?:%s)$`, one)
	s.whole = &whole
	return err
}

func (s moduleSet) has(module string) (bool, error) {
	if s.whole != nil {
		match, err := s.whole.match(module)
		return match != nil, err
	}
	return slices.ContainsFunc(s.endings, func(ending string) bool { return strings.HasSuffix("."+module, "."+ending) }), nil
}

// oneOrMore is a list, which may be written as its only item.
type oneOrMore[T any] []T

func (l *oneOrMore[T]) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*[]T)(l)) == nil {
		return nil
	}
	*l = make([]T, 1)
	return json.Unmarshal(text, &(*l)[0])
}

// targets says which modules PEFT adapts. It passes over the stored updates of any other.
type targets struct {
	Included   *moduleSet        `json:"target_modules"` // nil includes all
	Excluded   moduleSet         `json:"exclude_modules"`
	Layers     oneOrMore[int]    `json:"layers_to_transform"`
	LayerLists oneOrMore[string] `json:"layers_pattern"`
}

func (t targets) check() error {
	if len(t.Layers) > 0 && t.Included != nil && t.Included.whole != nil {
		return errors.New("layers_to_transform needs a list in target_modules, and not a pattern")
	}
	return nil
}

func (t targets) adapts(module string) (bool, error) {
	if excluded, err := t.Excluded.has(module); excluded || err != nil {
		return false, err
	}
	if t.Included != nil {
		if included, err := t.Included.has(module); !included || err != nil {
			return false, err
		}
	}
	if len(t.Layers) == 0 {
		return true, nil
	}
	layer, err := t.layerOf(module)
	within := slices.Contains(t.Layers, layer) && layer >= 0
	// PEFT keeps a module that is listed by its whole name, unless it has shortened a long list.
	if !within && t.Included != nil && slices.Contains(t.Included.endings, module) {
		const longList = 20
		if len(t.Included.endings) >= longList {
			return false, fmt.Errorf("target_modules names %s, but layers_to_transform leaves it out", module)
		}
		return true, err
	}
	return within, err
}

// layerOf is -1 for a module that is in no list of layers.
func (t targets) layerOf(module string) (int, error) {
	frame, lists := `^(?:|.*?\.)%s\.(?<layer>\d+)\.`, t.LayerLists
	if cmp.Or(lists...) == "" {
		frame, lists = `^.*?\.%s\.(?<layer>\d+)\.`, []string{`[^.]*`}
	}
	for _, list := range lists {
		inList, err := compilePattern(frame, list)
		if err != nil {
			return -1, err
		}
		match, err := inList.match(module)
		if err != nil {
			return -1, err
		}
		if match != nil {
			return strconv.Atoi(match.GroupByName("layer").String())
		}
	}
	return -1, nil
}
