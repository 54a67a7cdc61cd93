package harness

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certificates are the paths of PEM files.
type Certificates struct{ CA, Certificate, Key string }

// WriteCertificates makes a certificate for 127.0.0.1 that is its own authority, and serves for
// servers and clients alike.
func WriteCertificates(t testing.TB) Certificates {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	Check(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "s1q test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	write := func(kind string, data []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		Check(os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
		return path
	}
	certificate := write("CERTIFICATE", Must(x509.CreateCertificate(rand.Reader, template, template, public, private)))
	return Certificates{CA: certificate, Certificate: certificate, Key: write("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(private)))}
}
