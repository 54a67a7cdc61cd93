package harness

import (
	"os"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
)

// StartServer runs a plain nats-server with JetStream, and returns its URL. It runs inside the test,
// which spares the build of the binary, unless the race detector would slow it there.
func StartServer(t testing.TB, changes ...func(*server.Options)) string {
	t.Helper()
	if len(changes) == 0 && underRaceDetector() {
		return StartBroker(t, "--broker-config", os.DevNull).URL
	}
	options := &server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 1 << 40,
	}
	for _, change := range changes {
		change(options)
	}
	natsServer, err := server.NewServer(options)
	if err != nil {
		t.Fatal(err)
	}
	natsServer.Start()
	t.Cleanup(func() {
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
	})
	if !natsServer.ReadyForConnections(Patience) {
		t.Fatal("the server did not start")
	}
	return natsServer.ClientURL()
}

func underRaceDetector() bool {
	build, known := debug.ReadBuildInfo()
	return known && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
