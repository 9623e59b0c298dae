package integration

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func labelChange(tag int, ref string, keysAndValues ...string) *v1.ChangeNodesRequest_Change {
	return &v1.ChangeNodesRequest_Change{Tag: uint64(tag), Call: &v1.ChangeNodesRequest_Change_SetNodeLabels{
		SetNodeLabels: &v1.SetNodeLabelsRequest{Id: ref, Upsert: pairs(keysAndValues...)},
	}}
}

func openChanges(t *testing.T, config client.Config, m *curatortest.Member, changes ...*v1.ChangeNodesRequest_Change) v1.ManagementService_ChangeNodesClient {
	t.Helper()
	stream := is(v1.NewManagementServiceClient(plain(t, config, m.Endpoint())).ChangeNodes(limit(t))).ok(t)
	must(t, stream.Send(&v1.ChangeNodesRequest{Changes: changes}))
	return stream
}

// outcomesOf reads a stream to its end, and returns the outcomes by tag.
func outcomesOf(t *testing.T, stream v1.ManagementService_ChangeNodesClient) (map[int]*v1.ChangeNodesResponse_Outcome, error) {
	t.Helper()
	responses, err := collect(stream, nil)
	byTag := map[int]*v1.ChangeNodesResponse_Outcome{}
	for _, response := range responses {
		for _, o := range response.Outcomes {
			if byTag[int(o.Tag)] != nil {
				t.Fatalf("a second outcome: %v", o)
			}
			byTag[int(o.Tag)] = o
		}
	}
	return byTag, err
}

func TestAStreamOfChangesKeepsEachNodesOrderOnEveryMember(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t, curatortest.WithMembers(2))
	const nodes, rounds = 60, 20 // more than a stream works on at once
	for _, member := range c.Members() {
		prefix := "of-" + member.Name()
		expect(t, c.Admin(), prefix, nodes, unlabelled)
		var changes []*v1.ChangeNodesRequest_Change
		for n := range nodes {
			record := get(t, c.Admin(), fmt.Sprint(prefix, "-", n))
			for round := range rounds {
				change := labelChange(len(changes), []string{record.Id, record.Name}[round%2], "round", strconv.Itoa(round))
				change.GetSetNodeLabels().ExpectedVersion = record.Version + uint64(round)
				changes = append(changes, change)
			}
		}
		good, first := len(changes), prefix+"-0"
		dry := labelChange(good+3, first, "round", "dry")
		dry.GetSetNodeLabels().DryRun = true
		stream := openChanges(t, c.User(prefix, v1.UserRole_USER_ROLE_OPERATOR), member, append(changes,
			labelChange(good, "absent", "k", "v"), labelChange(good+1, first, "a b", "v"), &v1.ChangeNodesRequest_Change{Tag: uint64(good + 2)}, dry,
			&v1.ChangeNodesRequest_Change{Tag: uint64(good + 4), Call: &v1.ChangeNodesRequest_Change_DeleteNode{DeleteNode: &v1.DeleteNodeRequest{Id: prefix + "-1"}}},
			labelChange(good+5, prefix+"-1", "k", "v"),
			&v1.ChangeNodesRequest_Change{Tag: uint64(good + 6), Call: &v1.ChangeNodesRequest_Change_DeleteNode{DeleteNode: &v1.DeleteNodeRequest{Id: member.Name(), Force: true}}},
		)...)
		must(t, stream.CloseSend())
		outcomes := is(outcomesOf(t, stream)).ok(t)

		equal(t, good+7, len(outcomes))
		for tag := range good {
			if !outcomes[tag].GetSetNodeLabels().GetChanged() {
				t.Fatalf("change %d through %s: %v", tag, member.Name(), outcomes[tag])
			}
		}
		for tag, want := range map[int]fault.Reason{good: fault.NotFound, good + 1: fault.Invalid, good + 5: fault.NotFound, good + 6: fault.Denied} {
			equal(t, want, outcomes[tag].GetFailure().GetReason())
			is(0, fault.FromFailure(outcomes[tag].GetFailure())).refused(t, want, "")
		}
		equal(t, codes.Unimplemented, status.Code(fault.FromFailure(outcomes[good+2].GetFailure())))
		equal(t, "dry", nodeview.Labels(outcomes[good+3].GetSetNodeLabels().GetNode())["round"])
		equal(t, &v1.DeleteNodeResponse{}, outcomes[good+4].GetDeleteNode())
		equal(t, strconv.Itoa(rounds-1), nodeview.Labels(get(t, c.Admin(), first))["round"])

		entries := 0
		for _, page := range is(collect(c.Admin().Management().ListHistory(limit(t), &v1.ListHistoryRequest{Id: first}))).ok(t) {
			for _, e := range page.Entries {
				if e.Actor == "user:"+prefix {
					entries++
				}
			}
		}
		equal(t, rounds, entries)
	}
}

func TestAnOpenStreamOfChangesFollowsItsUsersRights(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithMembers(2)), limit(t)
	m := c.Admin().Management()
	c.AddNode("ours", map[string]string{"team": "a"})
	c.AddNode("theirs", map[string]string{"team": "b"})
	for _, member := range c.Members() {
		key := identity.NewKey()
		is(m.AddUser(ctx, &v1.AddUserRequest{
			Name: "team-a", Role: v1.UserRole_USER_ROLE_OPERATOR, PublicKey: key.Public(),
			Scope: &v1.Scope{Selector: "team=a", Allow: []v1.UserAction{v1.UserAction_USER_ACTION_LABEL}},
		})).ok(t)
		stream := openChanges(t, withKey(c.AdminConfig(), key), member)
		try := func(change *v1.ChangeNodesRequest_Change) fault.Reason {
			must(t, stream.Send(&v1.ChangeNodesRequest{Changes: []*v1.ChangeNodesRequest_Change{change}}))
			return is(stream.Recv()).ok(t).Outcomes[0].GetFailure().GetReason()
		}
		equal(t, fault.None, try(labelChange(1, "ours", "k", member.Name())))
		equal(t, fault.Denied, try(labelChange(2, "theirs", "k", "v")))
		equal(t, fault.Denied, try(&v1.ChangeNodesRequest_Change{Call: &v1.ChangeNodesRequest_Change_DecommissionNode{DecommissionNode: &v1.DecommissionNodeRequest{Id: "ours"}}}))

		is(m.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "team-a"})).ok(t)
		_ = stream.Send(&v1.ChangeNodesRequest{Changes: []*v1.ChangeNodesRequest_Change{labelChange(3, "ours", "k", "late")}}) // it may have ended
		is(outcomesOf(t, stream)).refused(t, fault.UnknownIdentity, "")
		equal(t, member.Name(), nodeview.Labels(get(t, c.Admin(), "ours"))["k"])
	}
}

func TestAMemberThatStopsAnswersEveryChangeThatItMade(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t)
	expect(t, c.Admin(), "n", 1, unlabelled)
	var changes []*v1.ChangeNodesRequest_Change
	for i := range 20_000 { // one commit each, which outlasts the test
		changes = append(changes, labelChange(i, "n-0", "count", strconv.Itoa(i)))
	}
	member := c.Members()[0]
	stream := openChanges(t, c.AdminConfig(), member, changes...)
	answered := len(is(stream.Recv()).ok(t).Outcomes)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		member.Stop()
	}()
	outcomes, err := outcomesOf(t, stream)
	is(0, err).refused(t, fault.NotServing, "")
	<-stopped
	for _, o := range outcomes {
		if o.GetFailure() == nil {
			answered++
		} else {
			equal(t, fault.NotServing, o.GetFailure().GetReason())
		}
	}
	member.Start()
	equal(t, strconv.Itoa(answered-1), nodeview.Labels(get(t, c.Admin(), "n-0"))["count"])
}

func TestAStreamedWriteThatWasGivenUpDoesNotUndoLaterOnes(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	expect(t, c.Admin(), "n", 1, unlabelled)
	m := v1.NewManagementServiceClient(dial(t, c.AdminConfig()).Streamed())
	set := func(ctx context.Context, key, value string) error {
		_, err := m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "n-0", Upsert: pairs(key, value)})
		return err
	}
	const writers = 400
	var others sync.WaitGroup
	var count atomic.Int64
	var enough atomic.Bool
	stop := func() { enough.Store(true); others.Wait() }
	defer stop()
	for range writers {
		others.Go(func() {
			for !enough.Load() && set(ctx, "busy", fmt.Sprint(count.Add(1))) == nil {
			}
		})
	}
	await := func(writes int64) {
		becomes(t, "the others write", true, func() bool { return count.Load() >= writes })
	}
	await(writers + 1)

	short, giveUp := context.WithCancel(ctx)
	defer giveUp()
	old := make(chan error, 1)
	go func() { old <- set(short, "k", "old") }()
	await(count.Load() + 10)
	giveUp()
	<-old // with any outcome
	for i := range 20 {
		label(t, c.Admin(), "n-0", "k", fmt.Sprint("new-", i))
	}
	stop()
	equal(t, "new-19", nodeview.Labels(get(t, c.Admin(), "n-0"))["k"])
}

func TestHeartbeatsOnAWatchAreCheckedAsCallsAre(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t, curatortest.WithMembers(2), curatortest.WithHeartbeat(time.Second, time.Minute))
	for _, member := range c.Members() {
		n := c.AddNode("at-"+member.Name(), nil)
		stream := is(v1.NewCuratorServiceClient(plain(t, n.Config, member.Endpoint())).WatchAndHeartbeat(limit(t))).ok(t)
		watch := &v1.WatchAndHeartbeatRequest{Kind: &v1.WatchAndHeartbeatRequest_Watch{Watch: &v1.WatchRequest{
			Kind: &v1.WatchRequest_NodeInCluster_{NodeInCluster: &v1.WatchRequest_NodeInCluster{NodeId: n.ID}},
		}}}
		must(t, stream.Send(watch))
		self := is(stream.Recv()).ok(t).GetEvent().GetNodes()[0]
		ask := func(request *v1.WatchAndHeartbeatRequest) *v1.WatchAndHeartbeatResponse {
			must(t, stream.Send(request))
			for {
				response := is(stream.Recv()).ok(t)
				if response.GetEvent() == nil {
					return response
				}
				self = response.GetEvent().GetNodes()[0]
			}
		}
		beat := func(run uint64) *v1.WatchAndHeartbeatResponse {
			return ask(&v1.WatchAndHeartbeatRequest{Kind: &v1.WatchAndHeartbeatRequest_Heartbeat{Heartbeat: &v1.HeartbeatRequest{RunId: run}}})
		}

		equal(t, time.Second, beat(1).GetHeartbeat().GetInterval().AsDuration())
		becomes(t, "the node is healthy", v1.Health_HEALTH_HEALTHY, func() v1.Health { return get(t, c.Admin(), n.ID).Health })
		equal(t, fault.Invalid, ask(watch).GetHeartbeatFailure().GetReason())
		becomes(t, "two runs that take turns are a clone", true, func() bool {
			beat(1 << 32)
			beat(2 << 32)
			return self.Cloned
		})
		is(c.Admin().Management().DecommissionNode(limit(t), &v1.DecommissionNodeRequest{Id: n.ID, Force: true})).ok(t)
		// A forced decommission of a clone takes the key away, which ends the stream.
		is(collect(stream, nil)).refused(t, fault.UnknownIdentity, "")
	}
}
