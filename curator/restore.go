package curator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/backup"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// Restored says what [Restore] or [Recover] made.
type Restored struct {
	ClusterName string
	// Nodes counts the records, those of former members included.
	Nodes int
	// Endpoints are where the former members were. Agents and config files look for the cluster there.
	Endpoints []string
	// Held names the nodes whose unfinished decommission got the hold "restored".
	Held []string
}

// Restore makes an empty data folder the only member of the cluster in a backup, to be started with [Start]. Of cfg
// it reads DataDir, Name, Etcd, QuotaBytes and Logger. An external etcd's prefix must be empty too.
//
// Every change since the backup is undone, revocations among them. If it is interrupted, it can be run again.
func Restore(ctx context.Context, cfg Config, r io.Reader) (Restored, error) {
	image, err := backup.Read(r)
	if err != nil {
		return Restored{}, err
	}
	f, err := openFolder(cfg.DataDir)
	if err != nil {
		return Restored{}, err
	}
	defer f.close()
	switch f.state.Phase {
	case phaseEmpty:
		if err := askExternal(ctx, &cfg, store.Vacant); errors.Is(err, store.ErrOccupied) {
			return Restored{}, fmt.Errorf("%w; restore under an empty one with --etcd-prefix", err)
		} else if err != nil {
			return Restored{}, err
		}
		f.begin(&cfg)
	case phaseRestoring:
		f.state.Name, f.state.External = cfg.name(), cfg.external()
	default:
		return Restored{}, fmt.Errorf("%s is in use by a member; restore into an empty folder", f.dir)
	}
	return f.goOnFrom(ctx, &cfg, image, phaseRestoring, "restored")
}

// goOnFrom makes the folder the only member of the cluster in an image.
func (f *folder) goOnFrom(ctx context.Context, cfg *Config, image *store.Image, during phase, event string) (Restored, error) {
	at := &listeners{}
	if !f.state.External {
		var err error
		if at, err = scratchPeer(); err != nil {
			return Restored{}, err
		}
	}
	result, self := describe(image), node.New(f.state.Name, time.Now())
	for _, n := range image.Nodes {
		if n.Restore(time.Now()); n.Name == self.Name {
			self = n
		}
	}
	if self.Version == 0 {
		image.Nodes = append(image.Nodes, self)
	}
	if err := errors.Join(node.ValidateName(self.Name), self.Found(f.key.Fingerprint(), at.member())); err != nil {
		return Restored{}, err
	}
	// Under a new peer CA, no former member's etcd can talk to this one.
	f.state.NodeID, f.state.CA, f.state.PeerCA = self.Id, authorityOf(image.Cluster.Ca), newAuthority("curator etcd peer CA")
	image.Cluster.PeerCa = f.state.PeerCA.record()

	if err := f.enter(during); err != nil {
		return Restored{}, err
	}
	etcd, err := f.seed(ctx, cfg, at, image, event)
	if etcd != nil {
		err = errors.Join(err, etcd.Close())
	}
	if err != nil {
		return Restored{}, err
	}
	return result, f.enter(phaseMember)
}

func describe(image *store.Image) Restored {
	r := Restored{ClusterName: image.Cluster.Name, Nodes: len(image.Nodes)}
	for _, n := range image.Nodes {
		if endpoint := n.Member.GetEndpoint(); n.IsMember() && endpoint != "" {
			r.Endpoints = append(r.Endpoints, endpoint)
		} else if n.Leaving() {
			r.Held = append(r.Held, n.Name)
		}
	}
	slices.Sort(r.Endpoints)
	slices.Sort(r.Held)
	return r
}

// scratchPeer returns an address for an etcd that nobody will dial. The member announces its real one when it starts.
func scratchPeer() (*listeners, error) {
	probe, address, err := bind("a scratch port", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &listeners{peerListen: address, peerAddress: address}, probe.Close()
}

// rescueFile holds the survivor's records from when its etcd is discarded until the new one has them.
const rescueFile = "recovering.backup"

// Recover makes a stopped member the only one of its cluster, after the quorum is lost for good. Of cfg it reads
// DataDir, QuotaBytes and Logger.
//
// Changes that had not reached this member are undone. It refuses while another member still has a quorum. If it is
// interrupted, it can be run again.
func Recover(ctx context.Context, cfg Config) (Restored, error) {
	if _, err := readMember(cfg.DataDir, phaseRecovering); err != nil {
		return Restored{}, err
	}
	f, err := openFolder(cfg.DataDir)
	if err != nil {
		return Restored{}, err
	}
	defer f.close()
	if f.state.External {
		return Restored{}, errors.New("this member uses an external etcd, so the quorum is that etcd's; bring it back, or restore a backup")
	}
	if f.state.Phase == phaseMember {
		if err := f.rescue(ctx, &cfg); err != nil {
			return Restored{}, err
		}
	}
	file, err := os.ReadFile(f.path(rescueFile))
	if err != nil {
		return Restored{}, err
	}
	image, err := backup.Read(bytes.NewReader(file))
	if err != nil {
		return Restored{}, err
	}
	if f.state.Phase == phaseMember {
		if err := f.checkQuorumLost(ctx, image); err != nil {
			return Restored{}, errors.Join(err, os.Remove(f.path(rescueFile)))
		}
	}
	result, err := f.goOnFrom(ctx, &cfg, image, phaseRecovering, "recovered")
	if err != nil {
		return Restored{}, err
	}
	return result, os.Remove(f.path(rescueFile))
}

// readMember reads the folder of a member, or of one in the other phase.
func readMember(dir string, other phase) (*folder, error) {
	f, err := readFolder(dir)
	if err == nil && f.state.Phase != phaseMember && f.state.Phase != other {
		return nil, fmt.Errorf("%s is not the data folder of a member; name one with --data-dir", dir)
	}
	return f, err
}

// rescue writes the member's records to rescueFile. Reading them without a quorum changes an etcd for good, so it
// reads a copy.
func (f *folder) rescue(ctx context.Context, cfg *Config) (err error) {
	if !embedded.HasData(f.path(etcdFolder)) {
		return fmt.Errorf("%s has lost etcd's data; recover another member, or restore a backup", f.dir)
	}
	at, err := scratchPeer()
	if err != nil {
		return err
	}
	embedded, err := f.embedded(cfg, at)
	if err != nil {
		return err
	}
	embedded.Dir, embedded.ForceNew = f.path(etcdFolder+".copy"), true
	defer func() { err = errors.Join(err, os.RemoveAll(embedded.Dir)) }()
	if err := errors.Join(os.RemoveAll(embedded.Dir), os.Mkdir(embedded.Dir, 0o700)); err != nil {
		return err
	}
	if err := os.CopyFS(embedded.Dir, os.DirFS(f.path(etcdFolder))); err != nil {
		return err
	}
	etcd, err := embedded.Start(embedded)
	if err != nil {
		return err
	}
	defer etcd.Close() //nolint:errcheck // the copy is thrown away
	if err := etcd.WaitVoter(ctx); err != nil {
		return err
	}
	records, err := store.New(etcd, cfg.log(), nil).Dump(ctx)
	if err != nil {
		return err
	}
	var file bytes.Buffer
	if err := backup.Write(&file, records); err != nil {
		return err
	}
	return f.write(rescueFile, file.Bytes())
}

// checkQuorumLost refuses to make a second cluster out of one that still works.
func (f *folder) checkQuorumLost(ctx context.Context, image *store.Image) error {
	endpoints := describe(image).Endpoints
	if len(endpoints) < 2 {
		return nil
	}
	c, err := f.dial(endpoints)
	if err != nil {
		return err
	}
	defer c.Close()
	limited, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := c.WhoAmI(limited); err != nil && limited.Err() != nil {
		return ctx.Err()
	}
	return errors.New("the other members still have a quorum, so recovering would split the cluster in two; just start this member")
}

// dial connects as the member.
func (f *folder) dial(endpoints []string, opts ...client.Option) (*client.Client, error) {
	return client.Dial(client.Config{
		Endpoints: endpoints, CA: f.state.CA.Certificate, Certificate: string(f.key.SelfSigned()), Key: f.state.Key,
	}, opts...)
}
