// Package agent is the node agent as a library. [Run] enrols a machine, keeps its identity on disk, reports its
// status, sends heartbeats, runs hooks, maintains its WireGuard configuration and carries out its decommission.
//
// The process may be killed, or the machine lose power, at any moment: the next Run on the same folder goes on from
// there. Only an explicit decommission, confirmed by the cluster just before, starts the clean-up.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/erase"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/hardware"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var (
	// ErrUnknownIdentity says that the cluster has no record of the agent's key: the node was rejected, deleted or
	// replaced, or is missing from a restored backup. Running again with the same folder will not enrol it again.
	ErrUnknownIdentity = errors.New("the cluster does not know this machine's key")

	// ErrDecommissionedElsewhere says that the node's clean-up is confirmed, but not from this state folder, which
	// must be a copy.
	ErrDecommissionedElsewhere = errors.New("the node is decommissioned, and another copy of it confirmed the clean-up")

	errFinished = errors.New("the clean-up is reported")
	errRotated  = errors.New("the key was rotated")
)

// callTimeout bounds one try of a call. The client waits for a member for that long.
const callTimeout = 10 * time.Second

// agent is what outlives a connection. Only the goroutine of Run touches it, apart from the first group of fields.
type agent struct {
	cfg    Config
	log    *slog.Logger
	folder *statefile.Dir
	bootID []byte
	runID  uint64
	// eraser is nil if it is off, and lastPlan is what it would do, as last found.
	eraser   *erase.Eraser
	lastPlan atomic.Pointer[curatorv1.ErasePlan]
	erasing  atomic.Bool
	// wake asks for another pass of reconcile.
	wake chan struct{}
	// outage is why no member answers, as last logged, or nil.
	outage atomic.Pointer[string]

	// ticketEndpoints are tried beside the saved ones, until a member says where the members are.
	ticketEndpoints []string

	// registeredOn is the connection of a Register that has just succeeded, until the first session takes it.
	registeredOn *peer.Peer

	// hardware is what the agent runs on, and onOtherHardware says that the node is bound to something else.
	hardware        *curatorv1.Hardware
	onOtherHardware bool
	detected        time.Time

	progress decide.Progress
	slot     *hookSlot
	written  *curatorv1.Node // what node.json has
	// announced is set once the first heartbeat may go. It waits for one try at the status, so that a node that
	// has just turned HEALTHY has one.
	announced bool
	// meshWritten is set once the WireGuard file has been brought up to date.
	meshWritten bool
}

// Run runs an agent until ctx ends or the node is decommissioned, and then returns nil. It rides out any outage of
// the cluster. It returns an error if enrolment is refused, if the state folder is unusable, or with
// [ErrUnknownIdentity] or [ErrDecommissionedElsewhere]. No goroutine or hook outlives it.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.complete(); err != nil {
		return err
	}
	dir, err := statefile.Open(cfg.StateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if st := dir.State(); st.Decommissioned {
		cfg.Logger.Info("this machine is decommissioned, so there is nothing to do; to enrol it again, empty its state folder",
			"node", st.Name, "folder", cfg.StateDir)
		return nil
	}

	a := &agent{cfg: cfg, log: cfg.Logger, folder: dir, wake: make(chan struct{}, 1)}
	a.bootID = a.host().BootID()
	a.runID = newRunID(a.bootID)
	a.slot = newHookSlot(ctx)
	if options, _ := cfg.eraseOptions(); len(options.Devices) > 0 { // complete has checked them
		a.eraser = erase.New(options)
	}
	err = a.conclude(ctx, a.serve(ctx))
	a.stopHooks()
	return a.powerOff(err)
}

// serve holds one session after another, each with the key of the moment, and returns why it cannot go on.
func (a *agent) serve(ctx context.Context) error {
	if err := a.checkMeshFile(); err != nil {
		return err
	}
	conn, err := a.connect(ctx)
	if err != nil {
		return err
	}
	if a.hardware == nil { // or it has just enrolled
		a.detectHardware(hardware.Host.Detect)
	}
	a.log = a.log.With("node", a.folder.State().Name)
	for {
		err := a.runSession(ctx, conn)
		_ = conn.Close()
		if client.Reason(err) == fault.UnknownIdentity && a.folder.State().NextKey != "" {
			err = a.tryNextKey(ctx)
		}
		if !errors.Is(err, errRotated) {
			return err
		}
		a.adoptNextKey()
		if conn, err = a.dial(a.folder.State().Key, nil); err != nil {
			return err
		}
	}
}

// conclude turns the end of the last session into the result of Run.
func (a *agent) conclude(ctx context.Context, cause error) error {
	unknown := client.Reason(cause) == fault.UnknownIdentity
	if a.progress.Running == hooks.Decommission && ctx.Err() == nil && !a.folder.State().Cleaned() {
		// This run was approved, and a machine that is half wiped is of use to nobody.
		a.log.Warn("the agent must stop, but lets the clean-up that has begun run to its end", "cause", cause)
		a.hookEnded(<-a.slot.ended)
	}
	if unknown {
		if err := a.folder.Update(func(st *statefile.State) { decide.RememberRefusal(st, newRollbackID) }); err != nil {
			a.log.Warn("cannot note that the cluster has refused this machine", "error", err)
		}
	}
	st := a.folder.State()
	switch {
	case errors.Is(cause, errFinished), st.Cleaned() && (unknown || errors.Is(cause, ErrDecommissionedElsewhere)):
		return a.destroyKeys()
	case ctx.Err() != nil:
		return nil //nolint:nilerr // being told to stop is no failure
	case unknown:
		return fmt.Errorf("%w: node %s was rejected, deleted or replaced, a copy of it rotated the key, or the cluster was restored "+
			"from an older backup. The agent starts no clean-up for that. To enrol the machine again, empty %s and start the agent with a new ticket",
			ErrUnknownIdentity, st.Name, a.cfg.StateDir)
	case errors.Is(cause, ErrDecommissionedElsewhere):
		return fmt.Errorf("%w: %s was copied from the disk of %s, or could not be written during the clean-up. The agent starts no clean-up for that. "+
			"To enrol this machine as a node of its own, empty the folder and start the agent with a ticket", cause, a.cfg.StateDir, st.Name)
	}
	return cause
}

// dial returns a client that presents key. It needs no secret, so it makes up a ticket that only names the CA and the endpoints.
// If wrongCluster is not nil, it is called when only another cluster answers a machine that has yet to enrol.
func (a *agent) dial(key string, wrongCluster func(error)) (*client.Client, error) {
	st, log := a.folder.State(), a.log
	route := identity.NewTicket(identity.Fingerprint(st.CA), slices.Concat(st.Endpoints, a.ticketEndpoints))
	var last error
	unreachable := client.OnUnreachable(func(err error) {
		if errors.Is(err, last) { // it is usually told the same again
			return
		}
		last = err
		if wrong, enrolled := errors.Is(err, client.ErrWrongCluster), a.folder.State().NodeID != ""; wrong && enrolled {
			err = fmt.Errorf("this machine is enrolled in another cluster than the one that answers at its members' addresses now, as after a rebuild. "+
				"To enrol it in that one, stop the agent, empty %s and start it with a ticket from there. "+
				"If instead the machine has missed a rotation of the CA, keep the folder, and restart the agent with a new ticket", a.cfg.StateDir)
		} else if wrong && wrongCluster != nil {
			wrongCluster(err)
			return
		}
		if old := a.outage.Swap(new(err.Error())); old == nil || *old != err.Error() {
			log.Warn("cannot reach the cluster; will keep trying", "error", err)
		}
	})
	trust := client.OnTrust(func(named *curatorv1.Trust) error { return a.saveTrust(log, named) })
	return client.DialTicket(route.Encode(), []byte(key), unreachable, trust, client.OnEndpoints(func(endpoints []string) {
		if len(endpoints) > 0 && a.folder.Update(func(st *statefile.State) { st.Endpoints = endpoints }) != nil {
			signal(a.wake) // reconcile tries again, and logs
		}
	}))
}

func (a *agent) api(conn *client.Client) curatorv1.CuratorServiceClient {
	if a.cfg.wrapCalls != nil {
		return curatorv1.NewCuratorServiceClient(a.cfg.wrapCalls(conn))
	}
	return conn.Curator()
}

// signal leaves a token in a channel with room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
