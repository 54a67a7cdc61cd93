package configs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// settingsFile reads a YAML file node by node, so that each mistake names its line.
type settingsFile struct {
	path     string
	settings *Settings
	keys     []string
}

func (s *Settings) readFile(path string) error {
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("reading the settings file: %w", err)
	}
	file := settingsFile{path: path, settings: s}
	for _, setting := range s.All() {
		file.keys = append(file.keys, setting.Key)
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s is not valid %w%s", path, err, likelyCause(string(text))) // err opens with "yaml:"
		}
		if err := file.readSection(document.Content[0], ""); err != nil {
			return err
		}
	}
}

// likelyCause names what editors and web pages slip in, and the parser's message does not.
func likelyCause(text string) string {
	switch {
	case strings.Contains(text, "\n\t"):
		return "; indent with spaces, not tabs"
	case strings.Contains(text, "\u00a0"):
		return "; replace its no-break spaces (U+00A0) with plain ones"
	case strings.Contains(text, "```"):
		return "; remove the ``` lines"
	}
	return ""
}

func (f settingsFile) readSection(section *yaml.Node, prefix string) error {
	if section.ShortTag() == "!!null" {
		return nil
	}
	if section.Kind != yaml.MappingNode {
		return fmt.Errorf("%s:%d: want lines of the form \"%sKEY: VALUE\"", f.path, section.Line, prefix)
	}
	var mistakes []error
	for pair := range slices.Chunk(section.Content, 2) {
		mistakes = append(mistakes, f.readEntry(prefix+pair[0].Value, pair[0].Line, pair[1]))
	}
	return errors.Join(mistakes...)
}

func (f settingsFile) readEntry(key string, line int, value *yaml.Node) error {
	place := fmt.Sprintf("%s:%d", f.path, line)
	if setting, known := f.settings.Lookup(key); known {
		return f.readValue(setting, place+": "+key, value)
	}
	isSection := slices.ContainsFunc(f.keys, func(known string) bool { return strings.HasPrefix(known, key+".") })
	if isSection || value.Kind == yaml.MappingNode && len(value.Content) > 0 {
		return f.readSection(value, key+".")
	}
	return fmt.Errorf("%s: %q is not a setting; %s", place, key, suggest(key, f.keys))
}

func (f settingsFile) readValue(setting Setting, source string, value *yaml.Node) error {
	if earlier := f.settings.sources[setting.Key]; earlier != "" {
		return fmt.Errorf("%s is set twice (also at %s)", source, earlier)
	}
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	switch {
	case value.ShortTag() == "!!null": // often a template's variable that was not set
		return fmt.Errorf("%s has no value; give one, or remove the line", source)
	case value.Kind == yaml.ScalarNode:
		return f.settings.assign(setting, source, value.Value)
	}
	var items []string
	takesSeveral := setting.field.Kind() == reflect.Slice || setting.Type() == "url"
	if !takesSeveral || value.Decode(&items) != nil {
		return fmt.Errorf("%s: want a plain %s here, with nothing nested under it", source, setting.Type())
	}
	return f.settings.assign(setting, source, strings.Join(items, ","))
}
