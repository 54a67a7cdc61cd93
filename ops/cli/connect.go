package cli

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages/queue"
)

// connect reaches the broker that the settings name, and fails at once if it is not there.
func (a *app) connect(ctx context.Context) (*nats.Conn, error) {
	return queue.Connect(ctx, a.connection())
}

func (a *app) openQueue(conn *nats.Conn) (*queue.Queue, error) {
	return queue.OpenIn(conn, a.settings.NATSDomain, a.settings.Namespace)
}

func (a *app) connection() queue.Connection {
	s := a.settings
	return queue.Connection{
		URL: string(s.NATS), Name: "s1q", Log: a.log,
		CredentialsFile: s.NATSCredentials, NKeyFile: s.NATSNKey,
		User: s.NATSUser, Password: string(s.NATSPassword), Token: string(s.NATSToken),
		CAFile: s.NATSCA, CertificateFile: s.NATSCertificate, KeyFile: s.NATSKey,
	}
}
