package embedded

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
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

func (f dataDir) database() string { return datadir.ToBackendFileName(string(f)) }

// receivedDatabase is where etcd keeps the leader's snapshot at an index, until that takes the database's place.
func (f dataDir) receivedDatabase(index uint64) string {
	return filepath.Join(datadir.ToSnapDir(string(f)), fmt.Sprintf("%016x.snap.db", index))
}

func (f dataDir) log() string { return datadir.ToWALDir(string(f)) }

func (f dataDir) ledger() string { return filepath.Join(string(f), "acknowledged.json") }

// prepare readies the folder for a start. It returns what the folder holds, which is nil at the first start.
func (cfg Config) prepare() (*stored, *ledger, error) {
	dir := dataDir(cfg.Dir)
	if !HasData(cfg.Dir) {
		if cfg.ForceNew {
			return nil, nil, fmt.Errorf("%s holds no etcd data to go on with", dir)
		}
		if err := dir.reset(); err != nil {
			return nil, nil, fmt.Errorf("preparing etcd's folder: %w", err)
		}
		return nil, openLedger(dir.ledger(), cfg.Log), nil
	}
	acks := openLedger(dir.ledger(), cfg.Log)
	found, err := cfg.checkRestart(acks)
	if err != nil {
		return nil, nil, err
	}
	if cfg.ForceNew { // which cuts the log, and leaves no other member
		if err := os.RemoveAll(dir.ledger()); err != nil {
			return nil, nil, err
		}
		acks = openLedger(dir.ledger(), cfg.Log)
	}
	acks.begin(found.id, found.log.end)
	return found, acks, nil
}

func (f dataDir) reset() error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	atomicfile.SyncParents(string(f)) // also if a start that was killed made it
	if err := os.WriteFile(f.unfinished(), nil, 0o600); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(string(f)); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(f.data()), os.RemoveAll(f.ledger()))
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

// memberID holds etcd's id for this member, which etcd itself keeps only inside its log.
func (f dataDir) memberID() string { return filepath.Join(string(f), "member-id") }

// writePeerTLS gives etcd the member's credentials, which it takes only from files. It uses them only while it starts.
func (f dataDir) writePeerTLS(trust *peerTrust) (transport.TLSInfo, error) {
	info := transport.TLSInfo{
		// One file, so that no crash can part the certificate from its key.
		CertFile:       filepath.Join(string(f), "peer.pem"),
		KeyFile:        filepath.Join(string(f), "peer.pem"),
		TrustedCAFile:  filepath.Join(string(f), "peer-ca.pem"),
		ClientCertAuth: true,
		MinVersion:     tls.VersionTLS13,
		// With this name, no address is checked, so that proxies and NAT work.
		ServerName: PeerName(trust.address),
	}
	credentials := trust.current.Load()
	var trusted []byte
	for _, ca := range credentials.trusted {
		trusted = append(trusted, ca.WithoutExpiry().CertificatePEM()...)
	}
	return info, errors.Join(atomicfile.Write(info.CertFile, credentials.pem), atomicfile.Write(info.TrustedCAFile, trusted))
}
