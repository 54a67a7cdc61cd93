package configs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	variablePrefix = "S1Q_"
	// FileVariable names the settings file when --config does not.
	FileVariable = "S1Q_CONFIG"
)

// Sources are the places that settings come from. Each overrides those above it.
type Sources struct {
	File        string            // a YAML file, or empty
	Environment []string          // as os.Environ gives it
	Flags       map[string]string // by key
}

// Load returns the defaults overridden by the sources. The error lists every mistake.
func Load(from Sources) (*Settings, error) {
	s := Defaults()
	s.sources = map[string]string{}
	if err := errors.Join(s.readFile(from.File), s.readEnvironment(from.Environment), s.readFlags(from.Flags)); err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	return s, nil
}

// assign sets one value and remembers its source, which also opens the error.
func (s *Settings) assign(setting Setting, source, text string) error {
	s.sources[setting.Key] = source
	if err := setting.Set(text); err != nil {
		return fmt.Errorf("%s is %q: %w", source, text, err)
	}
	return nil
}

func (s *Settings) readFlags(flags map[string]string) error {
	var mistakes []error
	for _, setting := range s.All() {
		if text, given := flags[setting.Key]; given {
			mistakes = append(mistakes, s.assign(setting, "--"+setting.Flag(), text))
		}
	}
	return errors.Join(mistakes...)
}

// notASetting matches the tests' variables, and those that Kubernetes makes for every Service
// whose name starts with s1q.
var notASetting = regexp.MustCompile(`^S1Q_(CONFIG$|TEST_|(.+_)?(SERVICE_(HOST|PORT)|PORT_\d+_))`)

func (s *Settings) readEnvironment(environment []string) error {
	byVariable := map[string]Setting{}
	variables := []string{FileVariable}
	for _, setting := range s.All() {
		byVariable[setting.Variable()] = setting
		variables = append(variables, setting.Variable())
	}
	var mistakes []error
	for _, entry := range environment {
		name, text, _ := strings.Cut(entry, "=")
		setting, known := byVariable[name]
		switch {
		case !strings.HasPrefix(name, variablePrefix) || text == "":
		case known:
			mistakes = append(mistakes, s.assign(setting, name, text))
		case notASetting.MatchString(name), strings.HasSuffix(name, "_PORT") && strings.Contains(text, "://"):
		default:
			mistakes = append(mistakes, fmt.Errorf("the variable %q is not a setting; %s", name, suggest(name, variables)))
		}
	}
	return errors.Join(mistakes...)
}

// suggest names the known name that is nearest to a wrong one.
func suggest(wrong string, known []string) string {
	plain := func(name string) string {
		return strings.NewReplacer("s1q_", "", "_", "", "-", "", ".", "").Replace(strings.ToLower(name))
	}
	wrong = plain(wrong)
	nearest, least := "", len(wrong)/3+2
	for _, name := range known {
		right := plain(name)
		distance := levenshtein.ComputeDistance(wrong, right)
		// A key outside its section, or with a word too many or too few, is near too.
		if min(len(wrong), len(right)) > 3 && (strings.Contains(right, wrong) || strings.Contains(wrong, right)) {
			distance = min(distance, 2)
		}
		if distance < least {
			nearest, least = name, distance
		}
	}
	if nearest == "" {
		return "docs/settings.md lists them all"
	}
	return "did you mean " + nearest + "?"
}

// check finds the mistakes that lie between settings.
func (s *Settings) check() error {
	var mistakes []error
	if s.Model == "" {
		mistakes = append(mistakes, fmt.Errorf("%s is empty: want a folder, a pinned name or demo", s.sources["model"]))
	}
	if (s.NATSCertificate == "") != (s.NATSKey == "") {
		mistakes = append(mistakes, errors.New("nats_certificate and nats_key go together: give both or neither"))
	}
	if s.NATSPassword != "" && s.NATSUser == "" {
		mistakes = append(mistakes, errors.New("nats_password needs nats_user"))
	}
	return errors.Join(mistakes...)
}
