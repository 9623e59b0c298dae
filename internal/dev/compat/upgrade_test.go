//go:build !race

package compat

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// keepWriting counts up a label of each node, and fails if a count that was acknowledged is ever missing. It returns
// a function that waits for more writes.
func (s *site) keepWriting(nodes ...string) (awaitWrites func()) {
	c, err := client.DialFile(s.path("m1/admin.yaml"))
	must(s.t, err)
	var writers sync.WaitGroup
	acknowledged := make([]atomic.Int64, len(nodes))
	for w, name := range nodes {
		writers.Go(func() {
			ctx := s.t.Context()
			for i := int64(1); wait.Sleep(ctx, 5*time.Millisecond); i++ {
				got, err := c.Management().GetNode(ctx, &curatorv1.GetNodeRequest{Id: name})
				if stored, _ := strconv.ParseInt(nodeview.Labels(got.GetNode())["count"], 10, 64); err == nil && stored < acknowledged[w].Load() {
					s.t.Errorf("%s has the count %d, but %d was acknowledged", name, stored, acknowledged[w].Load())
				}
				// The version keeps a write of unknown outcome from landing behind a later one.
				_, err = c.Management().SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{
					Id: name, ExpectedVersion: got.GetNode().GetVersion(), Upsert: []*curatorv1.Label{{Key: "count", Value: fmt.Sprint(i)}},
				})
				if err == nil {
					acknowledged[w].Store(i)
				}
			}
		})
	}
	s.t.Cleanup(func() {
		writers.Wait()
		must(s.t, c.Close())
	})
	return func() {
		for w := range nodes {
			goal := acknowledged[w].Load() + 10
			testenv.Eventually(s.t, "writes go on", func() error {
				if acknowledged[w].Load() < goal {
					return errors.New("not yet")
				}
				return nil
			})
		}
	}
}

// lead restarts members, each with the build that it runs, until the one of that name leads.
func (s *site) lead(name string, builds map[string]build) {
	s.t.Helper()
	for range 40 {
		var status struct{ Leader string }
		must(s.t, json.Unmarshal([]byte(s.ctl(today, "cluster status -o json")), &status))
		if status.Leader == name {
			return
		}
		s.restartMember(builds[status.Leader], status.Leader)
	}
	s.t.Fatalf("%s never leads", name)
}

// awaitUpgrade waits until the output of "cluster upgrade" matches.
func (s *site) awaitUpgrade(pattern string) {
	s.t.Helper()
	testenv.Eventually(s.t, pattern, func() error {
		if out := s.ctl(today, "cluster upgrade"); !regexp.MustCompile(pattern).MatchString(out) {
			return errors.New(out)
		}
		return nil
	})
}

func TestARollingUpgradeCanBeRolledBackUntilItIsFinalized(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	const memberTicket = "ticket create --auto-approve --role consensus-member"
	builds := map[string]build{"m1": released, "m2": released, "m3": released}
	for _, name := range []string{"m2", "m3"} {
		s.addMember(released, name, "--ticket", s.ctl(released, memberTicket))
	}
	ticket := s.ctl(released, "ticket create --auto-approve")
	for _, name := range []string{"a", "b", "c"} {
		s.startAgent(released, name, ticket)
	}
	awaitWrites := s.keepWriting("a", "b")
	move := func(to build, names ...string) {
		t.Helper()
		for _, name := range names {
			builds[name] = to
			s.restartMember(to, name)
			awaitWrites()
			s.ctl(released, "node wait a b --for health=HEALTHY")
		}
	}

	move(today, "m1", "m2", "m3")
	s.awaitUpgrade(`in use: +1\n.*all members: +2\n`)
	s.startAgent(today, "d", ticket)
	for _, line := range []string{"node hold d backup", "node decommission c d", "node release d backup", "node decommission c d --wait"} {
		s.ctl(today, line)
	}
	move(released, "m3", "m2", "m1")
	s.wantWiped("c", "d")

	// m3 announces its rollback to an old leader, which leaves the level on its record as it was.
	move(today, "m1", "m3")
	s.lead("m1", builds)
	s.awaitUpgrade(`m3 +\S+ +2`)
	s.lead("m2", builds)
	move(released, "m3")
	move(today, "m2")
	s.lead("m1", builds)
	s.awaitUpgrade(`m2 +\S+ +2\nm3 +\S+ +1`)
	// Asked itself, m3 would say that it is too old for the call.
	m1 := s.flags["m1"][slices.Index(s.flags["m1"], "--listen")+1]
	s.ctlFails(today, "cluster upgrade --finalize --endpoint "+m1, "on m3 is too old")

	move(today, "m3")
	s.awaitUpgrade(`all members: +2\n`)
	s.ctl(today, "cluster upgrade --finalize")
	s.ctl(released, "cluster backup final.backup")
	const refusal = "run a newer curatord"
	old := released(t, "curatord")
	fails(t, refusal, s.dir, old, "restore", "--data-dir", "restored", "final.backup")
	fails(t, refusal, s.dir, old, "--name", "m4", "--data-dir", "m4", "--listen", testenv.FreeAddr(t), "--peer-listen", testenv.FreeAddr(t), "--ticket", s.ctl(today, memberTicket))
	s.stop("m3")
	fails(t, refusal, s.dir, old, s.flags["m3"]...)
	awaitWrites()
	s.startMember(today, "m3")
	s.wantWiped("c", "d")
}

// readings are commands whose output scripts depend on.
var readings = []string{
	"node list -o json", "node get web -o json", "history -o json", "cluster status -o json", "cluster config -o json",
	"ticket list -o json", "user list -o json", "export ansible", "export prometheus --port 9100",
}

// shape returns the path and the type of every value in the readings, and each CSV column with its place.
func (s *site) shape(tools build) (shape []string) {
	for _, line := range readings {
		shape = append(shape, jsonShape(line, json.RawMessage(s.ctl(tools, line)))...)
	}
	header, _, _ := strings.Cut(s.ctl(tools, "node list -o csv"), "\n")
	for i, column := range strings.Split(header, ",") {
		shape = append(shape, fmt.Sprint("CSV column ", i, ": ", column))
	}
	return shape
}

func TestWhatTheReleaseStoredOpensAndLooksTheSame(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	ticket := s.ctl(released, "ticket create --auto-approve --role kubernetes-worker --label rack=r4 --uses 9")
	mesh := []string{"--wireguard-config", "wg.conf", "--prefix", "10.192.3.0/24"}
	s.startAgent(released, "web", ticket, mesh...)
	must(t, os.WriteFile(s.path("machines.csv"), []byte("name,external_id,address,cpu\ndb,asset-1,192.0.2.7,8\n"), 0o600))
	for _, line := range []string{
		"inventory apply machines.csv --source sheet", "node hold web backup --reason copying", "node decommission web",
		"user add oncall --role operator --ttl 24h --out oncall.yaml", "cluster backup released.backup",
	} {
		s.ctl(released, line)
	}
	before := s.shape(released)

	s.stop("web")
	s.restartMember(today, "m1")
	s.startAgent(today, "web", "", mesh...)
	if lost := missing(before, s.shape(today)); len(lost) > 0 {
		t.Errorf("the output has lost %q", lost)
	}

	s.stop("m1")
	run(t, s.dir, today(t, "curatord"), "restore", "--data-dir", "restored", "--name", "m1", "released.backup")
	s.startMember(today, "m1", "--data-dir", "restored")
	s.startAgent(today, "late", s.ctl(today, "ticket create --auto-approve --config oncall.yaml"))
	for _, line := range []string{"node release web backup", "node release web restored", "node decommission web --wait"} {
		s.ctl(today, line+" --config oncall.yaml")
	}
	s.wantWiped("web")
}
