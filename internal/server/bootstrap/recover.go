package bootstrap

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/backup"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// rescueFile holds the survivor's records from when its etcd is discarded until the new one has them.
const rescueFile = "recovering.backup"

// rescueFolder is the copy of etcd's folder from which they are read.
const rescueFolder = etcdFolder + ".copy"

// askTimeout is how long the other members have to show that they still run.
const askTimeout = 3 * time.Second

// Recover makes a stopped member the only one of its cluster, unless another still has a quorum. It can be run again if
// it is interrupted.
func Recover(ctx context.Context, cfg *Config) (Restored, error) {
	if _, err := readMember(cfg.DataDir, phaseRecovering); err != nil {
		return Restored{}, err
	}
	d, err := openDataDir(cfg.DataDir)
	if err != nil {
		return Restored{}, err
	}
	defer d.close()
	if d.state.External {
		return Restored{}, errors.New("this member uses an external etcd, so the quorum is that etcd's; bring it back, or restore a backup")
	}
	if d.state.Phase == phaseMember {
		if err := d.rescue(ctx, cfg); err != nil {
			return Restored{}, err
		}
	}
	file, err := os.ReadFile(d.path(rescueFile))
	if err != nil {
		return Restored{}, err
	}
	snapshot, err := backup.Read(bytes.NewReader(file))
	if err != nil {
		return Restored{}, err
	}
	if d.state.Phase == phaseMember {
		if err := d.checkQuorumLost(ctx, snapshot); err != nil {
			return Restored{}, errors.Join(err, os.Remove(d.path(rescueFile)))
		}
	}
	result, err := d.restoreFromSnapshot(ctx, cfg, snapshot, phaseRecovering, "recovered")
	if err != nil {
		return Restored{}, err
	}
	return result, os.Remove(d.path(rescueFile))
}

// readMember reads the folder of a member, or of one in the other phase.
func readMember(dir string, other phase) (*dataDir, error) {
	d, err := readDataDir(dir)
	if err == nil && d.state.Phase != phaseMember && d.state.Phase != other {
		return nil, fmt.Errorf("%s is not the data folder of a member; name one with --data-dir", dir)
	}
	return d, err
}

// rescue writes the member's records to rescueFile. Reading them without a quorum changes an etcd for good, so it
// reads a copy. That needs only the database to be whole.
func (d *dataDir) rescue(ctx context.Context, cfg *Config) (err error) {
	if !embedded.HasData(d.path(etcdFolder)) {
		return fmt.Errorf("%s has lost etcd's data; recover another member, or restore a backup", d.dir)
	}
	at, err := scratchPeer()
	if err != nil {
		return err
	}
	config, err := d.embeddedConfig(cfg, at)
	if err != nil {
		return err
	}
	config.Dir, config.ForceNew = d.path(rescueFolder), true
	defer func() { err = errors.Join(err, os.RemoveAll(config.Dir)) }()
	if err := errors.Join(os.RemoveAll(config.Dir), os.Mkdir(config.Dir, 0o700)); err != nil {
		return err
	}
	if err := os.CopyFS(config.Dir, os.DirFS(d.path(etcdFolder))); err != nil {
		return err
	}
	etcd, err := embedded.Start(config)
	if damage, ok := errors.AsType[*embedded.DamageError](err); ok {
		damage.Dir = d.path(etcdFolder)
	}
	if err != nil {
		return err
	}
	defer etcd.Close() //nolint:errcheck // the copy is thrown away
	if err := etcd.WaitVoter(ctx); err != nil {
		return err
	}
	dump, err := store.New(store.Config{Etcd: etcd, Log: cfg.Log}).Dump(ctx)
	if errors.Is(err, store.ErrDamaged) {
		cfg.Log.Warn("the records do not match their checksum, so one may be wrong or missing; they are kept as they are, so check them, or restore a backup instead")
	} else if err != nil {
		return err
	}
	var file bytes.Buffer
	if err := backup.Write(&file, dump); err != nil {
		return err
	}
	return atomicfile.Write(d.path(rescueFile), file.Bytes(), atomicfile.SoleWriter)
}

// removeRescue is for a member that starts after a recovery was cut short. Its copies hold the CA's key, and would outlast
// every rotation.
func (d *dataDir) removeRescue() error {
	file := d.path(rescueFile)
	return errors.Join(os.RemoveAll(file), os.RemoveAll(atomicfile.TempPath(file)), os.RemoveAll(d.path(rescueFolder)))
}

// checkQuorumLost refuses to make a second cluster out of one that still works.
func (d *dataDir) checkQuorumLost(ctx context.Context, snapshot *store.Snapshot) error {
	endpoints := Describe(snapshot).Endpoints
	if len(endpoints) < 2 {
		return nil
	}
	c, err := d.dial(endpoints)
	if err != nil {
		return err
	}
	defer c.Close()
	limited, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch _, err := c.WhoAmI(limited); {
	case errors.Is(err, fault.ErrDespiteQuorum):
		return fmt.Errorf("other members are running and may have a quorum, so recovering could split the cluster in two; "+
			"mend what they report, or stop them for good first: %w", err)
	case err != nil && limited.Err() != nil:
		return cmp.Or(d.checkNotLeftBehind(ctx, endpoints), ctx.Err())
	}
	return errors.New("the other members still have a quorum, so recovering would split the cluster in two; " +
		"just start this member, or if its data is damaged, remove it and join again with an empty folder")
}

// checkNotLeftBehind finds members that have finished a rotation without this one, and so look like strangers to it.
// Their answer cannot be verified, but it only ever refuses a recovery.
func (d *dataDir) checkNotLeftBehind(ctx context.Context, endpoints []string) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	unverified := credentials.NewTLS(&tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}) //nolint:gosec // see above
	var asking errgroup.Group
	for _, endpoint := range endpoints {
		asking.Go(func() error {
			conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(unverified), grpc.WithNoProxy())
			if err != nil {
				return err
			}
			defer conn.Close()
			cas, _ := curatorv1.NewCuratorServiceClient(conn).GetCACertificate(ctx, &curatorv1.GetCACertificateRequest{})
			if !slices.Contains(cas.GetFormerCertificatesPem(), d.state.CA.Certificate) || cas.GetCertificatePem() == d.state.NextCA.Certificate {
				return nil
			}
			return fmt.Errorf("the cluster still runs at %s, and has rotated its CA without this member, so recovering would split it in two; "+
				"join again with a new ticket and an empty folder. If that member cannot serve, recover it instead, or stop it and run this again", endpoint)
		})
	}
	return asking.Wait()
}
