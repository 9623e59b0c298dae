package robustness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/child"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// crowd is the machines of a storm. They have a process of their own, or they would starve the disks and the proxies.
type crowd struct {
	Ticket, Purpose string
	// Addresses is where the members listen.
	Addresses []string
	Size      int
}

// crowdCommand makes the test binary a crowd, which it reads from stdin. It prints the id of each machine.
const crowdCommand = "crowd"

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != crowdCommand {
		os.Exit(m.Run())
	}
	if err := runCrowd(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (c crowd) name(i int) string { return fmt.Sprint(c.Purpose, "-", i) }

// spawn returns the id that each machine was told.
func (c crowd) spawn(ctx context.Context) (ids []string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	input, _ := json.Marshal(c) // plain data cannot fail
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, self, crowdCommand)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = bytes.NewReader(input), &stdout, &stderr, &syscall.SysProcAttr{Setpgid: true}
	exited, err := child.Start(cmd, nil)
	if err != nil {
		return nil, err
	}
	<-exited
	if ids = strings.Fields(stdout.String()); len(ids) != c.Size {
		return nil, fmt.Errorf("%v: %s", cmd.ProcessState, &stderr)
	}
	return ids, nil
}

// runCrowd keeps every connection open until the last machine has enrolled.
func runCrowd() error {
	var c crowd
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return err
	}
	route, err := identity.ParseTicket(c.Ticket)
	if err != nil {
		return err
	}
	route.Endpoints = c.Addresses
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	for i := range c.Size / 2 {
		// A member may be down already.
		if silent, err := new(net.Dialer).DialContext(ctx, "tcp", c.Addresses[i%len(c.Addresses)]); err == nil {
			defer silent.Close()
		}
	}
	ids := make([]string, c.Size)
	var machines errgroup.Group
	for i := range ids {
		conn, err := client.DialTicket(route.Encode(), identity.NewKey().PEM())
		if err != nil {
			return err
		}
		defer conn.Close()
		req := &curatorv1.RegisterRequest{Ticket: c.Ticket, Name: c.name(i), Labels: []*curatorv1.Label{{Key: purposeKey, Value: c.Purpose}}}
		machines.Go(func() error {
			return retry(ctx, func(ctx context.Context) error {
				reply, err := conn.Curator().Register(ctx, req)
				ids[i] = reply.GetNode().GetId()
				return err
			})
		})
	}
	if err := machines.Wait(); err != nil {
		return err
	}
	_, err = fmt.Println(strings.Join(ids, "\n"))
	return err
}
