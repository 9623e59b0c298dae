package consensustest

import (
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
)

// tlsFiles is a folder with the CA and the certificates of an etcd on loopback.
type tlsFiles struct {
	dir    string
	ca     *identity.CA
	server transport.TLSInfo
}

func newTLSFiles(t testing.TB) *tlsFiles {
	t.Helper()
	f, key := &tlsFiles{dir: t.TempDir(), ca: identity.NewCA("test etcd")}, identity.NewKey()
	cert, err := f.ca.IssueServer(key, "127.0.0.1")
	check(t, err)
	f.server = transport.TLSInfo{
		CertFile:       f.write(t, "server.pem", cert),
		KeyFile:        f.write(t, "server-key.pem", key.PEM()),
		TrustedCAFile:  f.write(t, "ca.pem", f.ca.CertificatePEM()),
		ClientCertAuth: true,
	}
	return f
}

// client returns the config of a client whom etcd knows as user.
func (f *tlsFiles) client(t testing.TB, user, endpoint string) external.Config {
	t.Helper()
	key := identity.NewKey()
	cert, err := f.ca.IssueClient(user, key.Public())
	check(t, err)
	return external.Config{
		Endpoints: []string{endpoint}, CACert: f.server.TrustedCAFile,
		Cert: f.write(t, user+".pem", cert), Key: f.write(t, user+"-key.pem", key.PEM()),
	}
}

func (f *tlsFiles) write(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(f.dir, name)
	check(t, os.WriteFile(path, content, 0o600))
	return path
}
