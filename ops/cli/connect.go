package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/s1q/s1q/messages/queue"
	"github.com/s1q/s1q/ops/internal/broker"
)

// connect reaches the broker that the settings name as the team's agent, and fails at once if it is not there.
func (a *app) connect(ctx context.Context) (*nats.Conn, error) {
	conn, err := queue.Connect(ctx, a.teamConnection())
	if err != nil {
		return nil, err
	}
	if err := queue.CheckInbox(conn); err != nil {
		conn.Close()
		return nil, fmt.Errorf("%w; if the user belongs to a team, name that team with --team", err)
	}
	return conn, nil
}

func (a *app) connectAsOperator(ctx context.Context) (*nats.Conn, error) {
	c := a.connection()
	c.Inbox = queue.OperatorInbox
	return queue.Connect(ctx, c)
}

// teamConnection is for the commands that send or cancel jobs.
func (a *app) teamConnection() queue.Connection {
	c := a.connection()
	c.Inbox = queue.TeamInbox(a.settings.Team)
	return c
}

func (a *app) openQueue(conn *nats.Conn) (*queue.Queue, error) {
	return queue.OpenIn(conn, a.settings.NATSDomain, a.settings.Namespace)
}

func (a *app) connection() queue.Connection {
	s := a.settings
	c := queue.Connection{
		URL: string(s.NATS), Name: "s1q", Log: a.log,
		CredentialsFile: s.NATSCredentials, NKeyFile: s.NATSNKey,
		User: s.NATSUser, Password: string(s.NATSPassword), Token: string(s.NATSToken),
		CAFile: s.NATSCA, CertificateFile: s.NATSCertificate, KeyFile: s.NATSKey,
	}
	if c.CredentialsFile+c.NKeyFile+c.User+c.Token == "" {
		c.TokenSource = savedToken(c.URL)
	}
	return c
}

// savedToken reads the token that this user's embedded broker at the address has left, if any. A
// list of addresses gets none, since the token would go to them all.
func savedToken(address string) func() string {
	if !strings.Contains(address, "://") {
		address = "nats://" + address
	}
	parsed, err := url.Parse(address)
	folder, folderErr := stateFolder(tokenFolder)
	if cmp.Or(err, folderErr) != nil || strings.ContainsAny(address, ",@") {
		return nil
	}
	file := broker.TokenFile(folder, parsed.Hostname(), cmp.Or(parsed.Port(), strconv.Itoa(nats.DefaultPort)))
	return func() string {
		token, _ := os.ReadFile(file) // most brokers leave none
		return string(token)
	}
}
