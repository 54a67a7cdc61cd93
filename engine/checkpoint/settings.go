package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// decodeSettings decodes a JSON object into target, and refuses it if one of the fixed settings
// has another value. Null counts as absent.
func decodeSettings(text []byte, target any, fixed map[string]any) error {
	var settings map[string]any
	if err := json.Unmarshal(text, &settings); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		got, want := asJSON(settings[name]), asJSON(fixed[name])
		if settings[name] != nil && got != want {
			return fmt.Errorf("%s is %s, but s1q supports only %s", name, got, want)
		}
	}
	return json.Unmarshal(text, target)
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // every value here came from JSON or is a literal
	return string(text)
}
