package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/bench/proc"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const memberPrefix = "curatord-"

// cluster is some curatord processes with default settings.
type cluster struct {
	*target
	members []*member
	config  client.Config
	admin   *client.Client
}

type member struct {
	name, endpoint, metrics string
	args                    []string
	process                 *proc.Process
}

// startCluster founds a cluster and joins the other members to it. It leaves the fleet to [cluster.load].
func startCluster(ctx context.Context, s *site, f *fleet, members int, externalEtcd bool, args ...string) (*cluster, error) {
	c := &cluster{target: &target{site: s, fleet: f}}
	c.dial = func(ctx context.Context, i int) (conn, error) { return c.dialMember(ctx, c.members[i%members]) }
	var etcd []int
	if externalEtcd {
		address, pid, err := s.serve(ctx, childEtcd)
		if err != nil {
			return nil, err
		}
		etcd, args = []int{pid}, append(args, "--etcd-endpoints", "http://"+address, "--etcd-maintain")
	}
	s.pids = func() []int {
		pids := slices.Clone(etcd)
		for _, m := range c.members {
			pids = append(pids, m.process.PID())
		}
		return pids
	}
	for range members {
		if err := c.addMember(ctx, externalEtcd, args); err != nil {
			return nil, err
		}
	}
	return c, until(ctx, "every member to vote", func(ctx context.Context) error {
		info, err := c.info(ctx)
		if slices.ContainsFunc(info.GetMembers(), func(m *curatorv1.Member) bool { return !m.GetVoter() || !m.GetHealthy() }) {
			return fmt.Errorf("the members are %v", info.GetMembers())
		}
		return err
	})
}

func (c *cluster) addMember(ctx context.Context, externalEtcd bool, args []string) error {
	m := &member{name: fmt.Sprint(memberPrefix, len(c.members)+1)}
	var peer string
	if err := c.reserve(&m.endpoint, &m.metrics, &peer); err != nil {
		return err
	}
	m.args = append([]string{"--name", m.name, "--data-dir", c.path(m.name), "--listen", m.endpoint, "--metrics-listen", m.metrics}, args...)
	if !externalEtcd {
		m.args = append(m.args, "--peer-listen", peer)
	}
	if c.Profile != "" {
		m.args, c.profiled = append(m.args, "--pprof"), append(c.profiled, m.metrics)
	}
	if c.admin != nil {
		ticket, err := c.ticket(ctx, curatorv1.Role_ROLE_CONSENSUS_MEMBER)
		if err != nil {
			return err
		}
		m.args = append(m.args, "--ticket", ticket)
	}
	if err := c.start(m); err != nil {
		return err
	}
	c.members = append(c.members, m)
	if err := m.awaitReady(ctx); err != nil || c.admin != nil {
		return err
	}

	err := until(ctx, "the admin's config", func(context.Context) (err error) {
		c.config, err = client.LoadConfig(filepath.Join(c.path(m.name), "admin.yaml"))
		return err
	})
	if err != nil {
		return err
	}
	if c.admin, err = client.Dial(c.config); err == nil {
		c.atEnd(func() { _ = c.admin.Close() })
	}
	return err
}

func (c *cluster) start(m *member) (err error) {
	m.process, err = c.spawn(m.name, c.program, m.args...)
	return err
}

func (m *member) awaitReady(ctx context.Context) error {
	return until(ctx, m.name+" to serve", func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+m.metrics+"/readyz", nil)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
}

func (c *cluster) info(ctx context.Context) (*curatorv1.GetClusterInfoResponse, error) {
	return c.admin.Management().GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{})
}

func (c *cluster) ticket(ctx context.Context, roles ...curatorv1.Role) (string, error) {
	reply, err := c.admin.Management().CreateTicket(ctx, &curatorv1.CreateTicketRequest{AutoApprove: true, Roles: roles})
	return reply.GetTicket(), err
}

func (c *cluster) dialMember(ctx context.Context, m *member) (conn, error) {
	link, err := client.Dial(c.config, client.WithEndpoints(m.endpoint))
	if err != nil {
		return nil, err
	}
	if _, err := link.WhoAmI(ctx); err != nil {
		return nil, errors.Join(err, link.Close())
	}
	return newCuratorConn(c.fleet, link), nil
}

// load imports the fleet, one call at a time.
func (c *cluster) load(ctx context.Context) error {
	perCall := 1000
	if c.fleet.wide {
		perCall = 50 // a request is at most 1 MiB
	}
	for first := 0; first < len(c.fleet.names); first += perCall {
		request := &curatorv1.ImportMachinesRequest{Source: "bench"}
		for node := first; node < min(first+perCall, len(c.fleet.names)); node++ {
			machine := &curatorv1.ImportMachinesRequest_Machine{Name: c.fleet.names[node]}
			for key, value := range c.fleet.firstLabels(node) {
				machine.Labels = append(machine.Labels, &curatorv1.Label{Key: key, Value: value})
			}
			request.Machines = append(request.Machines, machine)
		}
		reply, err := c.admin.Management().ImportMachines(ctx, request)
		if err != nil {
			return err
		}
		for _, result := range reply.GetResults() {
			if result.GetOutcome() != curatorv1.ImportMachinesResponse_OUTCOME_CREATED {
				return wrongf("the import gave %v", result)
			}
		}
	}
	return nil
}

// startLoaded returns a cluster that holds the usual fleet.
func startLoaded(ctx context.Context, s *site, members int, externalEtcd bool) (*cluster, error) {
	c, err := startCluster(ctx, s, newFleet(s.Nodes, false), members, externalEtcd)
	if err != nil {
		return nil, err
	}
	return c, c.load(ctx)
}
