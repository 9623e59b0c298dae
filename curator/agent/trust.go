package agent

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"

	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// saveTrust stores the CA that the cluster has named. The state file has room for only that one, so that an older
// agent finds it there too.
func (a *agent) saveTrust(log *slog.Logger, named *curatorv1.Trust) error {
	ca, err := identity.TrustedCA(named.GetCa(), named.GetNextCa())
	if err != nil {
		return err
	}
	if !bytes.Equal(a.folder.State().CA, ca[:]) {
		log.Info("the cluster has named another CA, and the agent now trusts only that one", "ca", fmt.Sprintf("%.8x", ca))
	}
	if err := a.folder.Update(func(st *statefile.State) { st.TrustCA(ca[:], named.GetOtherCas()...) }); err != nil {
		signal(a.wake) // reconcile tries again, and logs
		return err
	}
	if named.GetMove() == curatorv1.Move_MOVE_SAVED || named.GetNextCa() == "" {
		return nil
	}
	// A killed agent may have left the file renamed but not yet durable.
	return atomicfile.SyncDir(a.cfg.StateDir)
}

// useTicket takes from the ticket of an enrolled machine where the cluster is now, and which CA it has if the machine
// has missed a rotation. That is decided before any connection, so whoever has the old CA's key has no say in it.
func (a *agent) useTicket(ticket *identity.Ticket) error {
	st := a.folder.State()
	succeeds := func(ca []byte) bool { return len(ca) == len(ticket.CA) && ticket.Succeeds(identity.Fingerprint(ca)) }
	switch {
	case bytes.Equal(ticket.CA[:], st.CA):
	case st.HasLeft(ticket.CA[:]):
		a.log.Info("ignoring the ticket, which names a CA that the cluster has left")
		return nil
	case succeeds(st.CA) || slices.ContainsFunc(st.FormerCAs, succeeds):
		if err := a.folder.Update(func(st *statefile.State) { st.TrustCA(ticket.CA[:]) }); err != nil {
			return err
		}
		a.log.Info("the ticket names a newer CA of this cluster, and the agent now trusts only that one", "ca", fmt.Sprintf("%.8x", ticket.CA))
	default:
		a.log.Warn("ignoring the ticket, which is for another cluster; to move the machine there, empty its state folder", "folder", a.cfg.StateDir)
		return nil
	}
	a.ticketEndpoints = ticket.Endpoints
	return nil
}
