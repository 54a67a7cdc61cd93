package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages/queue"
)

const brokerReady = "the broker is ready"

var portsGiven sync.Map

// FreeAddress returns an unused address on loopback. Its port is below those that the system hands
// out, so no connection takes it while a server restarts.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", 10000+rand.N(22000))
		if _, given := portsGiven.LoadOrStore(address, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
	t.Fatal("found no free port")
	return ""
}

// Broker is a process of s1q broker.
type Broker struct {
	*Process
	URL   string
	Store string

	address string
	args    []string
}

// StartBroker returns once a broker with an empty store accepts connections. Environment, as Start
// takes it, may lead the flags.
func StartBroker(t testing.TB, args ...string) *Broker {
	t.Helper()
	return StartBrokerAt(t, FreeAddress(t), args...)
}

// StartBrokerAt is StartBroker at a given address.
func StartBrokerAt(t testing.TB, address string, args ...string) *Broker {
	t.Helper()
	b := &Broker{URL: "nats://" + address, Store: t.TempDir(), address: address}
	b.args = slices.Concat([]string{"S1Q_LISTEN=" + address, "S1Q_STORE=" + b.Store}, args, []string{"broker"})
	b.start(t)
	return b
}

// Restart kills the broker, if it still runs, and starts it on the same address and data.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Kill()
	b.start(b.t)
}

func (b *Broker) start(t testing.TB) {
	t.Helper()
	b.Process = Start(t, b.args...)
	b.WaitLog(brokerReady)
}

// Service is a process that answers HTTP.
type Service struct {
	*Process
	URL string // of its HTTP listener
}

// StartWorker returns once a worker with the tiny model is ready. Later flags override earlier ones.
func StartWorker(t testing.TB, natsURL, name string, flags ...string) *Service {
	t.Helper()
	return StartService(t, slices.Concat([]string{"worker", "--nats", natsURL, "--name", name, "--threads", "1"}, TinyModel(), flags)...)
}

// StartService starts s1q with --http on a free port, and returns once /readyz answers 200.
func StartService(t testing.TB, args ...string) *Service {
	t.Helper()
	address := FreeAddress(t)
	s := &Service{Start(t, slices.Concat(args, []string{"--http", address})...), "http://" + address}
	s.waitUntil("readiness", s.Ready)
	return s
}

// Ready reports whether /readyz answers 200.
func (s *Service) Ready() bool {
	response, err := (&http.Client{Timeout: Patience}).Get(s.URL + "/readyz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Connect opens the default namespace on a connection that reconnects, and closes with the test.
func Connect(t testing.TB, natsURL string, options ...nats.Option) *queue.Queue {
	t.Helper()
	conn, err := queue.Connect(t.Context(), queue.Connection{URL: natsURL}, options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	q, err := queue.Open(conn, "")
	if err != nil {
		t.Fatal(err)
	}
	return q
}
