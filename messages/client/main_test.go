package client_test

import (
	"context"
	"errors"
	"log"
	"os"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
	"github.com/s1q/s1q/tests/harness/standin"
	"github.com/s1q/s1q/worker"
)

// brokerURL is the examples' fleet: a real broker and worker, whose model picks the first option.
var brokerURL string

func TestMain(m *testing.M) {
	if err := withFleet(func() { m.Run() }); err != nil {
		log.Fatal(err)
	}
}

func withFleet(run func()) error {
	store, err := os.MkdirTemp("", "s1q-examples")
	if err != nil {
		return err
	}
	defer os.RemoveAll(store)
	broker, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: store, JetStreamMaxStore: 1 << 40,
	})
	if err != nil {
		return err
	}
	broker.Start()
	defer broker.Shutdown()
	if !broker.ReadyForConnections(harness.Patience) {
		return errors.New("the broker did not start")
	}
	brokerURL = broker.ClientURL()
	conn, err := nats.Connect(brokerURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	q, err := queue.Open(conn, "")
	if err != nil {
		return err
	}
	stop, err := startWorker(q, &standin.Engine{})
	if err != nil {
		return err
	}
	defer stop()
	run()
	return nil
}

func startWorker(q *queue.Queue, e *standin.Engine) (stop func(), err error) {
	w := worker.New(q, e, worker.Options{Queue: queue.Settings{Partitions: 2}})
	var runErr error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		runErr = w.Run(context.Background())
	}()
	select {
	case <-w.Started():
		return func() { w.Abort(); <-ended }, nil
	case <-ended:
		return nil, runErr
	}
}
