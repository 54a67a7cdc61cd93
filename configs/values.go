package configs

import (
	"errors"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a count of bytes, written as 4GiB, 500MB or 1024.
type Size int64

// Set reads a size.
func (s *Size) Set(text string) error {
	// A comma would be dropped, and 1,5GiB would read as 15GiB.
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("want a size such as 512MiB or 1.5GiB")
	}
	*s = Size(bytes)
	return nil
}

// String is exact, so that it reads back as the same size.
func (s Size) String() string {
	count, unit := int64(s), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if count == 0 || count%1024 != 0 {
			break
		}
		count, unit = count/1024, larger
	}
	return strconv.FormatInt(count, 10) + unit
}

// Budget is a size, or auto.
type Budget struct {
	Auto bool
	Size Size
}

// Set reads a budget.
func (b *Budget) Set(text string) error {
	*b = Budget{Auto: strings.EqualFold(text, "auto")}
	if b.Auto {
		return nil
	}
	return b.Size.Set(text)
}

func (b Budget) String() string {
	if b.Auto {
		return "auto"
	}
	return b.Size.String()
}

// Device is where the model is asked to run.
type Device struct {
	Kind  string // auto, cpu or cuda
	Index int    // of the card
}

// Set reads auto, cpu, cuda or cuda:N.
func (d *Device) Set(text string) error {
	kind, number, numbered := strings.Cut(strings.ToLower(text), ":")
	index, err := strconv.ParseUint(number, 10, 16)
	if numbered && kind == "cuda" && err == nil || !numbered && (kind == "auto" || kind == "cpu" || kind == "cuda") {
		*d = Device{Kind: kind, Index: int(index)}
		return nil
	}
	return errors.New("want auto, cpu, cuda or cuda:N")
}

func (d Device) String() string {
	if d.Index > 0 {
		return d.Kind + ":" + strconv.Itoa(d.Index)
	}
	return d.Kind
}

// Address is a listener's host and port. Without a host it is on loopback, so that only an
// address that says so is open to the network. Port 0 takes any free port.
type Address string

// Set reads HOST:PORT, :PORT or PORT.
func (a *Address) Set(text string) error {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, port, splitErr := net.SplitHostPort(text)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || splitErr != nil {
		return errors.New("want an address such as 127.0.0.1:8080, or 0.0.0.0:8080 for every interface")
	}
	if host == "" {
		host = "127.0.0.1"
	}
	*a = Address(net.JoinHostPort(host, port))
	return nil
}

func (a Address) String() string { return string(a) }

const hidden = "***"

// Secret prints as stars. Convert it to a string to use it.
type Secret string

// Set keeps the text as it is.
func (s *Secret) Set(text string) error {
	*s = Secret(text)
	return nil
}

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return hidden
}

// Secrets is a list that prints as stars. Convert it to a []string to use it.
type Secrets []string

func (s Secrets) String() string { return Secret(strings.Join(s, "")).String() }

// URLs is one or more brokers with commas between. It prints without the credentials in them.
type URLs string

// Set keeps the text for the NATS client, which knows the forms it takes.
func (u *URLs) Set(text string) error {
	if text == "" {
		return errors.New("want a URL such as nats://127.0.0.1:4222")
	}
	*u = URLs(text)
	return nil
}

// The match is greedy because a password may itself hold a comma or an @.
var credentialsInURL = regexp.MustCompile(`^(\w+://)?.*@`)

func (u URLs) String() string {
	return credentialsInURL.ReplaceAllString(string(u), "${1}"+hidden+"@")
}
