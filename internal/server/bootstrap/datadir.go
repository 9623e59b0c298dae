package bootstrap

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/gofrs/flock"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	// A folder is in rotatedFormat while it has a rotationState. An older curatord would drop those keys as it starts.
	firstFormat   = 1
	rotatedFormat = 2

	stateFile  = "member.json"
	adminFile  = "admin.yaml"
	etcdFolder = "etcd"
)

// phase says how far a data folder has come. Each is saved before the steps that it names, which can all be repeated.
type phase string

const (
	phaseEmpty      phase = ""
	phaseFounding   phase = "founding"
	phaseJoining    phase = "joining"
	phaseRestoring  phase = "restoring"
	phaseRecovering phase = "recovering"
	phaseMember     phase = "member"
	phaseRemoved    phase = "removed"
)

// state is what a member must know before etcd runs.
type state struct {
	Format    int       `json:"format"`
	Phase     phase     `json:"phase"`
	Name      string    `json:"name"`
	NodeID    string    `json:"node_id,omitempty"`
	Key       string    `json:"key"`
	CA        authority `json:"ca"`
	PeerCA    authority `json:"peer_ca"`
	External  bool      `json:"external_etcd,omitempty"`
	Addresses Addresses `json:"addresses"`
	rotationState

	// These are kept only while founding and only while joining.
	AdminKey string `json:"admin_key,omitempty"`
	Ticket   string `json:"ticket,omitempty"`
}

type authority struct {
	Certificate string `json:"certificate,omitempty"`
	Key         string `json:"key,omitempty"`
}

func newAuthority(name string) authority {
	ca := identity.NewCA(name)
	return authority{string(ca.CertificatePEM()), string(ca.KeyPEM())}
}

func authorityOf(a *storagev1.Authority) authority {
	return authority{string(a.GetCertificate()), string(a.GetKey())}
}

func (a authority) record() *storagev1.Authority {
	return &storagev1.Authority{Certificate: []byte(a.Certificate), Key: []byte(a.Key)}
}

func (a authority) parse() (*identity.CA, error) {
	return identity.ParseCA([]byte(a.Certificate), []byte(a.Key))
}

// dataDir is a data folder that this process has locked.
type dataDir struct {
	dir   string
	lock  *flock.Flock
	state state
	// key is nil while the folder is empty.
	key *identity.Key
}

func openDataDir(dir string) (*dataDir, error) {
	if dir == "" {
		return nil, errors.New("no data folder is given")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder (%w); choose another with --data-dir", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot use the data folder (%w); run as its owner, or choose another with --data-dir", err)
	} else if !locked {
		return nil, fmt.Errorf("another curatord is using %s; stop it first, or name another folder with --data-dir", dir)
	}
	d, err := readDataDir(dir)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	if d.state.Phase == phaseEmpty {
		// Otherwise a power loss could take the whole folder, with every write that was synced inside it.
		atomicfile.SyncParents(dir)
	}
	d.lock = lock
	return d, nil
}

// readDataDir takes no lock, so its result may only be read.
func readDataDir(dir string) (*dataDir, error) {
	d := &dataDir{dir: dir}
	text, err := os.ReadFile(d.path(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		// A first start takes that folder for its own, and may empty it.
		if found, _ := os.ReadDir(d.path(etcdFolder)); len(found) > 0 {
			return nil, fmt.Errorf("%s is not empty, and there is no %s beside it; put that file back, or use an empty folder", d.path(etcdFolder), stateFile)
		}
		return d, nil
	} else if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &d.state)
	if d.state.Format > rotatedFormat {
		return nil, fmt.Errorf("%s is in format %d, and this curatord reads up to format %d; run a newer curatord", dir, d.state.Format, rotatedFormat)
	}
	if err == nil {
		d.key, err = identity.ParseKey([]byte(d.state.Key))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); put back a good copy, or join or restore into an empty folder", d.path(stateFile), err)
	}
	return d, nil
}

func (d *dataDir) close() { _ = d.lock.Close() } // the lock goes with the file, whatever the error

func (d *dataDir) path(name string) string { return filepath.Join(d.dir, name) }

// createIdentity gives an empty folder its identity, in memory only.
func (d *dataDir) createIdentity(cfg *Config) {
	d.key = identity.NewKey()
	d.state = state{Name: cfg.name(), Key: string(d.key.PEM()), External: cfg.external()}
}

// savePhase saves the state under a phase, durably.
func (d *dataDir) savePhase(p phase) error {
	d.state.Phase, d.state.Format = p, firstFormat
	if !reflect.DeepEqual(d.state.rotationState, rotationState{}) {
		d.state.Format = rotatedFormat
	}
	if p == phaseMember {
		d.state.AdminKey, d.state.Ticket = "", ""
	}
	text, err := json.MarshalIndent(d.state, "", "  ")
	if err != nil {
		return err
	}
	// A stray copy would keep keys that a rotation has retired.
	return atomicfile.Write(d.path(stateFile), append(text, '\n'), atomicfile.SoleWriter)
}

// checkStart refuses a start that the folder is not fit for.
func (d *dataDir) checkStart(cfg *Config) error {
	switch s := &d.state; {
	case s.Phase == phaseEmpty:
		return nil
	case s.Phase == phaseRemoved:
		return ErrRemoved
	case s.Phase == phaseRestoring:
		return fmt.Errorf("a restore into %s did not finish; run curatord restore again", d.dir)
	case s.Phase == phaseRecovering:
		return fmt.Errorf("the recovery of %s did not finish; run curatord recover again", d.dir)
	case s.Phase == phaseJoining && s.NodeID == "":
		return nil // nothing is settled yet, so the flags may still change
	case s.External && !cfg.external():
		return fmt.Errorf("%s belongs to a member that uses an external etcd; give --etcd-endpoints", d.dir)
	case !s.External && cfg.external():
		return fmt.Errorf("%s holds an embedded etcd; leave out --etcd-endpoints, or move the cluster with a backup and curatord restore", d.dir)
	case s.Phase == phaseMember && !s.External && !embedded.HasData(d.path(etcdFolder)):
		return fmt.Errorf("%s has lost etcd's data; remove this member and join anew, or restore a backup, in an empty folder", d.dir)
	case cfg.Ticket == "":
		return nil
	}
	ticket, err := identity.ParseTicket(cfg.Ticket)
	if err != nil {
		return err
	}
	if !d.state.ownsTicket(ticket) {
		return fmt.Errorf("%s belongs to another cluster than the ticket's; to join that one, choose an empty folder with --data-dir", d.dir)
	}
	return nil
}
