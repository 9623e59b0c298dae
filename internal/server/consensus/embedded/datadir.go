package embedded

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/identity"
)

// dataDir is where an embedded etcd keeps its files.
type dataDir string

// HasData reports whether a member has lived in dir, so that a start there is a restart.
func HasData(dir string) bool {
	f := dataDir(dir)
	_, data := os.Stat(f.data())
	_, unfinished := os.Stat(f.unfinished())
	// A folder that cannot be read is never taken for an empty one.
	return !errors.Is(data, fs.ErrNotExist) && unfinished != nil
}

func (f dataDir) data() string { return datadir.ToMemberDir(string(f)) }

// unfinished exists during a first start, for as long as nobody relies on the data. Nothing else permits deleting it.
func (f dataDir) unfinished() string { return filepath.Join(string(f), "first-start") }

// prepare readies the folder for a start, and reports whether that is the first.
func (f dataDir) prepare(forceNew bool) (first bool, err error) {
	if HasData(string(f)) {
		return false, f.check(forceNew)
	}
	if forceNew {
		return false, fmt.Errorf("%s holds no etcd data to go on with", f)
	}
	if err := f.reset(); err != nil {
		return false, fmt.Errorf("preparing etcd's folder: %w", err)
	}
	return true, nil
}

func (f dataDir) reset() error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(f.unfinished(), nil, 0o600); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(string(f)); err != nil {
		return err
	}
	return os.RemoveAll(f.data())
}

// keep ends the first start.
func (f dataDir) keep(id types.ID) error {
	if err := atomicfile.Write(f.memberID(), []byte(id.String())); err != nil {
		return err
	}
	if err := os.Remove(f.unfinished()); err != nil {
		return err
	}
	return atomicfile.SyncDir(string(f))
}

// check finds what etcd would meet by hanging, by a panic that cannot be caught, or by founding a new cluster.
func (f dataDir) check(forceNew bool) error {
	const wayOut = "restore a backup, or remove this member and join again with an empty folder"
	path := datadir.ToBackendFileName(string(f))
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: 100 * time.Millisecond,
		// Opening for writing proves the permission; these keep it from creating or changing anything.
		NoFreelistSync: true,
		OpenFile: func(name string, flag int, mode os.FileMode) (*os.File, error) {
			return os.OpenFile(name, flag&^os.O_CREATE, mode) //nolint:gosec // the operator's own folder
		},
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s is in use by another process", f)
	case errors.As(err, new(*fs.PathError)) && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("opening etcd's database: %w", err)
	case err != nil:
		return fmt.Errorf("etcd's database %s is damaged (%w); %s", path, err, wayOut)
	}
	defer db.Close() //nolint:errcheck // nothing was written
	if logDir := datadir.ToWALDir(string(f)); !wal.Exist(logDir) {
		return fmt.Errorf("etcd's log in %s is missing; %s", logDir, wayOut)
	}
	if forceNew {
		return db.View(f.checkVoter)
	}
	return nil
}

// checkVoter refuses to go on alone with a member that has no vote: raft panics when the last voter is removed.
func (f dataDir) checkVoter(tx *bolt.Tx) error {
	id, err := os.ReadFile(f.memberID())
	if err != nil {
		return err
	}
	var self membership.Member
	if members := tx.Bucket(schema.Members.Name()); members != nil {
		if record := members.Get(id); record != nil && json.Unmarshal(record, &self) == nil && !self.IsLearner {
			return nil
		}
	}
	return fmt.Errorf("the member in %s had not finished joining, or was removed; recover on another member, or restore a backup", f)
}

// memberID holds etcd's id for this member, which etcd itself keeps only inside its log.
func (f dataDir) memberID() string { return filepath.Join(string(f), "member-id") }

// writePeerTLS issues a fresh certificate. etcd takes it only from files.
func (f dataDir) writePeerTLS(ca *identity.CA, address string) (transport.TLSInfo, error) {
	info := transport.TLSInfo{
		// One file, so that no crash can part the certificate from its key.
		CertFile:       filepath.Join(string(f), "peer.pem"),
		KeyFile:        filepath.Join(string(f), "peer.pem"),
		TrustedCAFile:  filepath.Join(string(f), "peer-ca.pem"),
		ClientCertAuth: true,
		MinVersion:     tls.VersionTLS13,
		// With this name, no address is checked, so that proxies and NAT work.
		ServerName: PeerName(address),
	}
	// etcd checks dates, and no expiry may lock a member out.
	ca = ca.WithoutExpiry()
	key := identity.NewKey()
	cert, err := ca.IssueServer(key, "*"+peerDomain)
	if err != nil {
		return info, err
	}
	return info, errors.Join(
		atomicfile.Write(info.CertFile, append(cert, key.PEM()...)),
		atomicfile.Write(info.TrustedCAFile, ca.CertificatePEM()))
}
