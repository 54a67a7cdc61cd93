package jobfile

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"

	"github.com/s1q/s1q/messages"
)

// object is a JSON object that can be edited without changing the order or the spelling of the rest.
type object []field

type field struct {
	key     string
	spelled []byte // the key and its colon, as they were written
	value   json.RawMessage
}

func newField(key string, value []byte) field {
	return field{key: key, spelled: []byte(`"` + key + `":`), value: value}
}

// parseObject returns false for anything but a well-formed object. The fields point into body.
func parseObject(body []byte) (o object, isObject bool) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	if opening, _ := decoder.Token(); opening != json.Delim('{') || !json.Valid(body) {
		return nil, false
	}
	var value json.RawMessage
	for decoder.More() {
		start := decoder.InputOffset()
		token, _ := decoder.Token() // the body is valid
		_ = decoder.Decode(&value)
		key, _ := token.(string)
		whole := bytes.TrimLeft(body[start:decoder.InputOffset()], ", \t\r\n")
		colon := len(whole) - len(value)
		o = append(o, field{key: key, spelled: whole[:colon], value: whole[colon:]})
	}
	return o, true
}

// Fields yields those of a well-formed JSON object in order, and nothing for any other text.
func Fields(body []byte) (_ iter.Seq2[string, json.RawMessage], isObject bool) {
	o, isObject := parseObject(body)
	return func(yield func(string, json.RawMessage) bool) {
		for _, f := range o {
			if !yield(f.key, f.value) {
				return
			}
		}
	}, isObject
}

func (o object) encode() []byte {
	out := []byte{'{'}
	for i, f := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(out, f.spelled...), f.value...)
	}
	return append(out, '}')
}

func (o object) only(keys ...string) object {
	return slices.DeleteFunc(slices.Clone(o), func(f field) bool { return !slices.Contains(keys, f.key) })
}

func (o object) without(keys ...string) object {
	return slices.DeleteFunc(slices.Clone(o), func(f field) bool { return slices.Contains(keys, f.key) })
}

// get returns nil for a key that is absent.
func (o object) get(key string) json.RawMessage {
	if i := slices.IndexFunc(o, func(f field) bool { return f.key == key }); i >= 0 {
		return o[i].value
	}
	return nil
}

// text returns a string as it is, and any other value as it was written.
func (o object) text(key string) string {
	var text string
	if value := o.get(key); json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

func (o object) repeated() *messages.Error {
	seen := map[string]bool{}
	for _, f := range o {
		if seen[f.key] {
			return messages.Errorf(messages.CodeMalformed, "the key %.48q is given twice", f.key)
		}
		seen[f.key] = true
	}
	return nil
}

// replace puts a field in the place of the first with this key, which must be there.
func (o object) replace(key string, with field) object {
	o = slices.Clone(o)
	o[slices.IndexFunc(o, func(f field) bool { return f.key == key })] = with
	return o
}
