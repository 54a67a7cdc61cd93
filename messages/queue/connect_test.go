package queue_test

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/rs/zerolog"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/tests/harness"
)

const secret = "hunter2"

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(path, data, 0o600))
	return path
}

// trustOperator returns a credentials file, and the server's side of it.
func trustOperator(t *testing.T) (string, func(*server.Options)) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	accounts := &server.MemAccResolver{}
	check(accounts.Store(must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))))
	credentials := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	return writeFile(t, credentials), func(o *server.Options) {
		o.JetStream, o.TrustedKeys, o.AccountResolver = false, []string{must(operator.PublicKey())}, accounts
	}
}

func TestEveryWayToSignIn(t *testing.T) {
	t.Parallel()
	nkey, files := must(nkeys.CreateUser()), harness.WriteCertificates(t)
	credentials, trust := trustOperator(t)
	otherCredentials, _ := trustOperator(t)
	for name, c := range map[string]struct {
		demand       func(*server.Options)
		right, wrong queue.Connection
		advice       string
	}{
		"token": {func(o *server.Options) { o.Authorization = "right" }, queue.Connection{Token: "right"}, queue.Connection{Token: secret}, "nats_token"},
		"password": {
			func(o *server.Options) { o.Username, o.Password = "me", "right" },
			queue.Connection{User: "me", Password: "right"}, queue.Connection{User: "me", Password: secret}, "nats_password",
		},
		"nkey": {
			func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: must(nkey.PublicKey())}} },
			queue.Connection{NKeyFile: writeFile(t, must(nkey.Seed()))}, queue.Connection{NKeyFile: writeFile(t, []byte(secret))}, "nkey seed",
		},
		"credentials": {trust, queue.Connection{CredentialsFile: credentials}, queue.Connection{CredentialsFile: otherCredentials}, "nats_credentials"},
		"mutual TLS": {
			func(o *server.Options) {
				o.TLSConfig = must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: files.Certificate, KeyFile: files.Key, CaFile: files.CA, Verify: true}))
				o.TLSTimeout = harness.Patience.Seconds()
			},
			queue.Connection{CAFile: files.CA, CertificateFile: files.Certificate, KeyFile: files.Key},
			queue.Connection{CertificateFile: files.Certificate, KeyFile: files.Key}, "nats_ca",
		},
	} {
		t.Run(name, func(t *testing.T) {
			url := harness.StartServer(t, c.demand)
			c.right.URL, c.wrong.URL, c.wrong.Wait = url, url, true // waiting would not help, so it must not wait
			must(queue.Connect(t.Context(), c.right)).Close()
			_, err := queue.Connect(t.Context(), c.wrong)
			if wantError(t, err, c.advice); err != nil && strings.Contains(err.Error(), secret) {
				t.Errorf("the error shows the secret: %v", err)
			}
		})
	}
}

func TestNoErrorShowsASecretInTheURL(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddress(t)
	for _, url := range []string{
		"nats://me:hunter2@HOST", "hunter2@HOST", "nats://HOST, nats://hunter2@HOST",
		"nats://me:hunter2%zz@HOST", "nats://me:hunter2/x@HOST", "nats://me:hunter2#x@HOST",
	} {
		_, err := queue.Connect(t.Context(), queue.Connection{URL: strings.ReplaceAll(url, "HOST", address)})
		if err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestWaitOutlastsABrokerThatStartsLate(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddress(t)
	_, portText, _ := net.SplitHostPort(address)
	waiting, seen := context.WithCancel(t.Context())
	log := zerolog.New(io.Discard).Hook(zerolog.HookFunc(func(*zerolog.Event, zerolog.Level, string) { seen() }))
	connected := make(chan error)
	go func() {
		conn, err := queue.Connect(t.Context(), queue.Connection{URL: address, Wait: true, Log: log})
		conn.Close()
		connected <- err
	}()
	<-waiting.Done()
	harness.StartServer(t, func(o *server.Options) { o.Port = must(strconv.Atoi(portText)) })
	check(<-connected)
}
