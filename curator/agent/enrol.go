package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/hardware"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const maxTicketFile = 64 << 10

var errNoTicket = errors.New(`this machine has not enrolled yet, so it needs a ticket: make one with "curatorctl ticket create", and give it with --ticket or --ticket-file`)

// connect returns a client for an enrolled node, and enrols the machine first if it never has.
func (a *agent) connect(ctx context.Context) (*client.Client, error) {
	st := a.folder.State()
	ticket, err := a.cfg.ticket()
	if st.NodeID != "" {
		// The ticket may have been damaged or removed since.
		if err == nil {
			if err := a.useTicket(ticket); err != nil {
				return nil, err
			}
		}
		if a.cfg.Name != "" && a.cfg.Name != st.Name {
			a.log.Warn("ignoring the given name: after enrolment, only curatorctl node rename changes it", "given", a.cfg.Name, "node", st.Name)
		}
		return a.dial(st.Key, nil)
	}

	var req *curatorv1.RegisterRequest
	noTicket := err
	if noTicket == nil {
		if req, err = a.prepareEnrolment(ticket); err != nil {
			return nil, err
		}
	} else if st.Key == "" {
		return nil, noTicket
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	conn, err := a.dial(a.folder.State().Key, giveUp)
	if err != nil {
		return nil, err
	}
	if req != nil {
		err = a.register(ctx, conn, req)
	} else {
		err = a.resumeEnrolment(ctx, conn, noTicket)
	}
	if err != nil {
		_ = conn.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return conn, nil
}

// prepareEnrolment saves the key, so that the cluster cannot enrol one that a crash then loses.
func (a *agent) prepareEnrolment(ticket *identity.Ticket) (*curatorv1.RegisterRequest, error) {
	req, err := a.cfg.registration(ticket)
	if err != nil {
		return nil, err
	}
	return req, a.folder.Update(func(st *statefile.State) {
		if !st.HasLeft(ticket.CA[:]) { // an earlier try may have followed a rotation
			st.CA = ticket.CA[:]
		}
		st.Endpoints = ticket.Endpoints
		if st.Key == "" { // an earlier try may have enrolled its key without hearing so
			st.Key = string(identity.NewKey().PEM())
		}
	})
}

func (a *agent) register(ctx context.Context, conn *client.Client, req *curatorv1.RegisterRequest) error {
	var resp *curatorv1.RegisterResponse
	var link peer.Peer
	// This only waits for a member. By then, the network cards that identify the machine are there.
	_, _ = conn.WhoAmI(ctx)
	err := a.retryUntilDone(ctx, "cannot enrol yet", func(ctx context.Context) (err error) {
		a.detectHardware(hardware.Host.Detect)
		req.Hardware = a.hardware
		resp, err = a.api(conn).Register(ctx, req, grpc.Peer(&link))
		return err
	})
	if err != nil {
		hint := ""
		if reason := client.Reason(err); a.cfg.Name == "" && (reason == fault.Taken || reason == fault.Invalid) {
			hint = " (the name is the host name; --name sets another)"
		}
		return fmt.Errorf("cannot enrol as %q: %w%s", req.GetName(), err, hint)
	}
	n := resp.GetNode()
	if keys := resp.GetOverriddenLabels(); len(keys) > 0 {
		a.log.Warn("some labels were overridden by the ticket or by the node's record", "node", n.GetName(), "keys", strings.Join(keys, ","))
	}
	if other := n.GetLookalike(); other != "" {
		a.log.Warn("an inventory expects a machine with nearly this name; if it is this one, run curatorctl node join "+n.GetName()+" "+other, "node", n.GetName())
	}
	a.registeredOn = &link
	return a.enrolled(n.GetId(), n.GetName(), n.GetHardware())
}

// resumeEnrolment finds out, without a ticket, whether a try that was cut short took effect.
func (a *agent) resumeEnrolment(ctx context.Context, conn *client.Client, noTicket error) error {
	who, err := a.whoAmI(ctx, conn)
	if client.Reason(err) == fault.UnknownIdentity {
		return noTicket
	} else if err != nil {
		return err
	}
	return a.enrolled(who.GetNodeId(), who.GetName(), nil)
}

// enrolled saves the node's id, and with it the hardware that the node is bound to, if that is known.
func (a *agent) enrolled(id, name string, bound *curatorv1.Hardware) error {
	err := a.folder.Update(func(st *statefile.State) {
		st.NodeID, st.Name = id, name
		if bound != nil {
			st.Hardware = statefile.HardwareOf(bound)
		}
	})
	if err != nil {
		return err
	}
	a.log.Info("enrolled", "node", name, "id", id)
	return nil
}

func (c *Config) registration(ticket *identity.Ticket) (*curatorv1.RegisterRequest, error) {
	req := &curatorv1.RegisterRequest{Ticket: ticket.Encode(), Name: c.Name, ExplicitName: c.Name != ""}
	if req.Name == "" {
		host, err := os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("cannot find the host name, so give the node a --name: %w", err)
		}
		req.Name = strings.ToLower(host)
	}
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		req.Labels = append(req.Labels, &curatorv1.Label{Key: key, Value: c.Labels[key]})
	}
	return req, nil
}

func (c *Config) ticket() (*identity.Ticket, error) {
	switch {
	case c.Ticket != "":
		return identity.ParseTicket(c.Ticket)
	case c.TicketFile == "":
		return nil, errNoTicket
	}
	ticket, err := readTicket(c.TicketFile)
	if err != nil {
		return nil, fmt.Errorf("ticket file: %w", err)
	}
	return ticket, nil
}

func readTicket(path string) (*identity.Ticket, error) {
	file, err := os.Open(path)
	if err != nil && identity.LooksLikeTicket(path) {
		return nil, errors.New("that is a ticket, not the name of a file; give it with --ticket")
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxTicketFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxTicketFile {
		return nil, fmt.Errorf("%s is over %d KiB, so it is not a ticket", path, maxTicketFile>>10)
	}
	ticket, err := identity.ParseTicket(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ticket, nil
}
