package configs

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Setting is one field of a Settings, read and written as text.
type Setting struct {
	Key   string
	Help  string
	OneOf []string // the allowed words, where there are few
	least string
	field reflect.Value
}

// All lists every setting, in the schema's order.
func (s *Settings) All() []Setting {
	return settingsOf(reflect.ValueOf(s).Elem(), "")
}

// Lookup finds a setting by its key.
func (s *Settings) Lookup(key string) (Setting, bool) {
	for _, setting := range s.All() {
		if setting.Key == key {
			return setting, true
		}
	}
	return Setting{}, false
}

func settingsOf(section reflect.Value, prefix string) []Setting {
	var all []Setting
	for field, value := range section.Fields() {
		key, help := field.Tag.Get("key"), field.Tag.Get("help")
		switch {
		case key == "":
		case help == "":
			all = append(all, settingsOf(value, prefix+key+".")...)
		default:
			all = append(all, Setting{
				Key: prefix + key, Help: help, field: value,
				OneOf: strings.Fields(field.Tag.Get("oneof")), least: field.Tag.Get("min"),
			})
		}
	}
	return all
}

// Flag is the setting's name on the command line, without the dashes before it.
func (s Setting) Flag() string {
	return strings.NewReplacer(".", "-", "_", "-").Replace(s.Key)
}

// Variable is the setting's name in the environment.
func (s Setting) Variable() string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(s.Key, ".", "_"))
}

// Type names the kind of value, for help texts.
func (s Setting) Type() string {
	switch s.field.Interface().(type) {
	case bool:
		return "bool"
	case int:
		return "int"
	case time.Duration:
		return "duration"
	case Size, Budget:
		return "size"
	case Address:
		return "address"
	case URLs:
		return "url"
	case []string, Secrets:
		return "list"
	}
	return "string"
}

// IsSecret reports whether the value is one that is never shown, and so has no flag: the
// command line of a process is public on its host.
func (s Setting) IsSecret() bool {
	switch s.field.Interface().(type) {
	case Secret, Secrets:
		return true
	}
	return false
}

// String shows the value, with stars for secrets.
func (s Setting) String() string {
	if list, ok := s.field.Interface().([]string); ok {
		return strings.Join(list, ",")
	}
	return fmt.Sprint(s.field.Interface())
}

// Set reads and checks a value. A list has commas between its items.
func (s Setting) Set(text string) error {
	if s.field.Kind() == reflect.Slice {
		return s.setList(strings.Split(text, ","))
	}
	err := s.parse(strings.TrimSpace(text))
	if err == nil && s.least != "" {
		err = s.checkLeast()
	}
	return err
}

func (s Setting) parse(text string) (err error) {
	switch target := s.field.Addr().Interface().(type) {
	case interface{ Set(string) error }:
		err = target.Set(text)
	case *string:
		*target, err = s.word(text)
	case *bool:
		*target, err = parseBool(text)
	case *int:
		if *target, err = strconv.Atoi(strings.ReplaceAll(text, "_", "")); err != nil {
			err = errors.New("want a whole number, in digits alone")
		}
	case *time.Duration:
		if *target, err = time.ParseDuration(strings.ReplaceAll(text, " ", "")); err != nil {
			err = errors.New("want a duration such as 500ms, 5s or 10m")
		}
	default:
		panic(fmt.Sprintf("setting %s has the unreadable type %T", s.Key, target))
	}
	return err
}

func (s Setting) setList(items []string) error {
	var list []string
	for _, item := range items {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		word, err := s.word(item)
		if err != nil {
			return err
		}
		list = append(list, word)
	}
	s.field.Set(reflect.ValueOf(list).Convert(s.field.Type()))
	return nil
}

func (s Setting) word(text string) (string, error) {
	if len(s.OneOf) == 0 {
		return text, nil
	}
	if text = strings.ToLower(text); !slices.Contains(s.OneOf, text) {
		return "", fmt.Errorf("want one of %s", strings.Join(s.OneOf, ", "))
	}
	return text, nil
}

func (s Setting) checkLeast() error {
	least := Setting{field: reflect.New(s.field.Type()).Elem()}
	if err := least.parse(s.least); err != nil {
		panic(fmt.Sprintf("setting %s has the unreadable min %q", s.Key, s.least))
	}
	if s.field.Int() < least.field.Int() {
		return fmt.Errorf("want at least %s", s.least)
	}
	return nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}
