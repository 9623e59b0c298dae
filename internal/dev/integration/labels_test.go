package integration

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func mask(paths ...string) *fieldmaskpb.FieldMask { return &fieldmaskpb.FieldMask{Paths: paths} }

func bySelector(selector string, upsert []*v1.Label) *v1.SetLabelsBySelectorRequest {
	return &v1.SetLabelsBySelectorRequest{Nodes: &v1.SetLabelsBySelectorRequest_Selector{Selector: selector}, Upsert: upsert}
}

func TestLabelBoundariesHoldOnEveryPathIn(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Admin().Management()
	enrol := func(name, ticket string, labels []*v1.Label) error {
		machine := c.Dial(withKey(c.AdminConfig(), identity.NewKey()))
		return is(machine.Curator().Register(ctx, &v1.RegisterRequest{Ticket: ticket, Name: name, Labels: labels})).err
	}
	paths := map[string]func(name string, labels []*v1.Label) error{
		"set": func(name string, labels []*v1.Label) error {
			c.AddNode(name, nil)
			return is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: name, Upsert: labels})).err
		},
		"selector": func(name string, labels []*v1.Label) error {
			c.AddNode(name, map[string]string{"is": name})
			req := bySelector("is="+name, labels)
			req.Replace = true
			return is(collect(m.SetLabelsBySelector(ctx, req))).err
		},
		"update": func(name string, labels []*v1.Label) error {
			c.AddNode(name, nil)
			n := &v1.Node{Name: name, Labels: &v1.NodeLabels{}}
			for _, l := range labels {
				n.Labels.Pairs = append(n.Labels.Pairs, &v1.NodeLabels_Pair{Key: l.Key, Value: l.Value})
			}
			return is(m.UpdateNode(ctx, &v1.UpdateNodeRequest{Node: n, UpdateMask: mask("labels")})).err
		},
		"register": func(name string, labels []*v1.Label) error { return enrol(name, c.Ticket(nil), labels) },
		"ticket": func(name string, labels []*v1.Label) error {
			made, err := m.CreateTicket(ctx, &v1.CreateTicketRequest{Labels: labels})
			if err != nil {
				return err
			}
			return enrol(name, made.Ticket, nil)
		},
		"inventory": func(name string, labels []*v1.Label) error {
			return is(m.ImportMachines(ctx, &v1.ImportMachinesRequest{Source: "s", Machines: []*v1.ImportMachinesRequest_Machine{{Name: name, Labels: labels}}})).err
		},
	}
	x63, x64 := strings.Repeat("x", 63), strings.Repeat("x", 64)
	for path, put := range paths {
		for i, test := range []struct {
			labels []*v1.Label
			want   fault.Reason
			saying string
		}{
			{pairs(x63, x63, "a-", "0_.", "A-", "b"), fault.None, ""},
			{numbered(128, "v"), fault.None, ""},
			{numbered(129, "v"), fault.Limit, "128"},
			{pairs(x64, "v"), fault.Invalid, "63"},
			{pairs("k", x64), fault.Invalid, "63"},
			{pairs("k", ""), fault.Invalid, "empty"},
			{pairs("-k", "v"), fault.Invalid, "letter"},
			{pairs("example.com/a", "v"), fault.Invalid, "curator-kube"},
			{pairs("k", "1", "k", "1"), fault.Invalid, `"k"`},
		} {
			name := fmt.Sprint(path, "-", i)
			is(0, put(name, test.labels)).refused(t, test.want, test.saying)
			got, _ := m.GetNode(ctx, &v1.GetNodeRequest{Id: name})
			have := nodeview.Labels(got.GetNode())
			delete(have, "is")
			if test.want != fault.None && len(have) != 0 || test.want == fault.None && len(have) != len(test.labels) {
				t.Errorf("%s has the labels %v", name, have)
			}
		}
	}

	t.Run("at 128", func(t *testing.T) {
		is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "set-1", Upsert: pairs("new", "v")})).refused(t, fault.Limit, "129")
		is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "set-1", Upsert: pairs("new", "v"), Delete: []string{"k0", "absent"}})).ok(t)
		swap := bySelector("new", pairs("newer", "v"))
		is(collect(m.SetLabelsBySelector(ctx, swap))).refused(t, fault.Limit, "129")
		swap.Delete = []string{"new"}
		is(collect(m.SetLabelsBySelector(ctx, swap))).ok(t)
		newest := &v1.Node{Name: "set-1", Labels: &v1.NodeLabels{Pairs: []*v1.NodeLabels_Pair{{Key: "newest", Value: "v"}}}}
		is(m.UpdateNode(ctx, &v1.UpdateNodeRequest{Node: newest, UpdateMask: mask("labels.newest")})).refused(t, fault.Limit, "129")
		n := is(m.UpdateNode(ctx, &v1.UpdateNodeRequest{Node: newest, UpdateMask: mask("labels.newest", "labels.newer")})).ok(t).Node
		equal(t, "newest", n.Labels.Pairs[127].Key)

		must(t, paths["inventory"]("inventory-1", append(numbered(127, "v"), pairs("new", "v")...)))
		equal(t, 128, len(get(t, c.Admin(), "inventory-1").Labels.Pairs))
		is(0, enrol("inventory-1", c.Ticket(nil), pairs("own", "v"))).refused(t, fault.Limit, "129")
		equal(t, "EXPECTED", state(t, c.Admin(), "inventory-1"))
	})
	t.Run("a founder's own", func(t *testing.T) {
		config := newConfig(t, "m")
		config.Labels = map[string]string{"k": x64}
		is(curator.Start(ctx, config)).refused(t, fault.Invalid, "63")
		config.Labels["k"] = x63
		_, admin := found(t, config)
		equal(t, config.Labels, nodeview.Labels(get(t, dial(t, admin), "m")))
	})
}

func TestConcurrentWritersLoseNothingAndNeverPassTheLimit(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	c.AddNode("n", nil)
	race := func(prefix string) (won int32) {
		var wg sync.WaitGroup
		var successes atomic.Int32
		for i := range 64 {
			wg.Go(func() {
				_, err := c.Admin().Management().SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "n", Upsert: pairs(fmt.Sprint(prefix, i), "v")})
				if err == nil {
					successes.Add(1)
				} else if client.Reason(err) != fault.Limit {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		return successes.Load()
	}
	before := get(t, c.Admin(), "n").Version
	equal(t, 64, race("a"))
	n := get(t, c.Admin(), "n")
	equal(t, []int{64, 64}, []int{len(n.Labels.Pairs), int(n.Version - before)})

	is(c.Admin().Management().SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "n", Upsert: numbered(127, "v"), Replace: true})).ok(t)
	equal(t, 1, race("b"))
	equal(t, 128, len(get(t, c.Admin(), "n").Labels.Pairs))
}

func TestVersionsGuardWritesAndMoveOnlyWithChanges(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Admin().Management()
	c.AddNode("web-1", map[string]string{"rack": "r1"})
	read := get(t, c.Admin(), "web-1").Version
	req := &v1.SetNodeLabelsRequest{Id: "web-1", Upsert: pairs("rack", "r1"), ExpectedVersion: read}

	taken := is(m.SetNodeLabels(ctx, req)).ok(t)
	equal(t, []*v1.NodeLabels_Pair{{Key: "rack", Value: "r1", Source: v1.Source_SOURCE_OPERATOR}}, taken.Node.Labels.Pairs)
	is(m.SetNodeLabels(ctx, req)).refused(t, fault.StaleVersion, "read it again")
	req.ExpectedVersion++
	equal(t, false, is(m.SetNodeLabels(ctx, req)).ok(t).Changed)
	req.Upsert, req.DryRun = pairs("rack", "r2"), true
	equal(t, true, is(m.SetNodeLabels(ctx, req)).ok(t).Changed)
	equal(t, read+1, get(t, c.Admin(), "web-1").Version)

	is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "web-1", Upsert: pairs("k", "v"), Delete: []string{"k"}})).refused(t, fault.Invalid, `"k"`)
	is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "wbe-1"})).refused(t, fault.NotFound, "did you mean web-1?")
}

func TestUpdateNodeRefusesEveryFieldButLabelsAndCapacity(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	c.AddNode("n", map[string]string{"a.b": "1", "c": "2"})
	before := get(t, c.Admin(), "n")
	want := &v1.Node{Name: "n", Capacity: []*v1.Capacity{{Name: "cpu", Quantity: "8", Source: v1.Source_SOURCE_OPERATOR}}}
	update := func(paths ...string) result[*v1.UpdateNodeResponse] {
		return is(c.Admin().Management().UpdateNode(ctx, &v1.UpdateNodeRequest{Node: want, UpdateMask: mask(paths...)}))
	}
	fields := want.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if name := string(fields.Get(i).Name()); name != "labels" && name != "capacity" {
			update("capacity", name).refused(t, fault.Denied, name)
		}
	}
	update("capacity", "status.external_address").refused(t, fault.Denied, "status")
	update("*").refused(t, fault.Invalid, "no field")
	equal(t, before.Version, get(t, c.Admin(), "n").Version)

	n := update("capacity.cpu", "labels.a.b").ok(t).Node
	equal(t, want.Capacity, n.Capacity)
	equal(t, map[string]string{"c": "2"}, nodeview.Labels(n))
	want.Capacity[0].Quantity = "8 cores"
	update("capacity").refused(t, fault.Invalid, "not a quantity")
}

func TestLabellingBySelectorChecksFirstAndARerunFinishes(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Admin().Management()
	const fleet = 6000
	expect(t, c.Admin(), "n", fleet, func(int) []*v1.Label { return pairs("pool", "a") })
	labelled := func() int { return len(is(c.Admin().ListNodes(ctx, &v1.ListNodesRequest{Selector: "done"})).ok(t)) }
	req := bySelector("pool=a", pairs("done", "yes"))

	is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "n-999", Upsert: numbered(127, "v")})).ok(t)
	is(collect(m.SetLabelsBySelector(ctx, req))).refused(t, fault.Limit, "n-999")
	is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "n-999", Delete: []string{"k0"}})).ok(t)
	is(collect(m.SetLabelsBySelector(ctx, bySelector(" ", req.Upsert)))).refused(t, fault.Invalid, "empty")
	equal(t, 0, labelled())

	stream := is(m.SetLabelsBySelector(ctx, req)).ok(t)
	equal(t, &v1.SetLabelsBySelectorResponse{Matched: fleet}, is(stream.Recv()).ok(t))
	last := is(stream.Recv()).ok(t)
	c.Members()[0].Stop()
	rest, err := collect(stream, nil)
	if len(rest) > 0 {
		last = rest[len(rest)-1]
	}
	if (err == nil) != (last.Done == fleet) {
		t.Fatal(errors.Join(fmt.Errorf("the run ended at %d", last.Done), err))
	}
	c.Members()[0].Start()
	done := labelled()
	if done < int(last.Done) {
		t.Fatalf("%d were reported, and %d are labelled", last.Done, done)
	}

	for _, progress := range is(collect(m.SetLabelsBySelector(ctx, req))).ok(t) {
		done += len(progress.Changed)
	}
	equal(t, []int{fleet, fleet}, []int{done, labelled()})
}

func TestListingBySelectorAndFilter(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	expect(t, c.Admin(), "n", 3, func(i int) []*v1.Label { return pairs("rack", fmt.Sprint(i)) })
	beating := c.AddNode("up", nil)
	is(c.Dial(beating.Config).Curator().Heartbeat(ctx, &v1.HeartbeatRequest{})).ok(t)
	is(c.Admin().Management().HoldNode(ctx, &v1.HoldNodeRequest{Id: "n-2", Hold: &v1.Hold{Name: "legal"}})).ok(t)
	list := func(selector, filter string) result[[]*v1.Node] {
		return is(c.Admin().ListNodes(ctx, &v1.ListNodesRequest{Selector: selector, Filter: filter}))
	}
	for _, test := range [][3]string{
		{"", "", "curatord-1 n-0 n-1 n-2 up"},
		{"rack>0", "", "n-1 n-2"},
		{"rack>0", `name.endsWith("1")`, "n-1"},
		{"", `labels.rack == "0"`, "n-0"},
		{"", `name.matches("^n-[12]$") && has(labels.rack) && labels.exists(k, labels[k] in ["0", "1"])`, "n-1"},
		{"", `state == "UP" && health == "HEALTHY" && !("consensus-member" in roles)`, "up"},
		{"", `"legal" in holds && size(capacity) == 0`, "n-2"},
		{"", `node.instance.source == "test" && id.startsWith("n_")`, "n-0 n-1 n-2"},
	} {
		equal(t, test[2], strings.Join(names(list(test[0], test[1]).ok(t)), " "))
	}
	ten := "[0,1,2,3,4,5,6,7,8,9]"
	list("", strings.Repeat(ten+".all(x, ", 6)+"name != id"+strings.Repeat(")", 6)).refused(t, fault.Invalid, "cost limit")
	list("", "size([1]"+strings.Repeat(".map(a,{a:a})", 40)+")>0").refused(t, fault.Invalid, "constants")
	list("", "[1].all(a, [[a,a]].all(b, b == b))").refused(t, fault.Invalid, "constants")
	list("", `name.matches(name)`).refused(t, fault.Invalid, "constants")
	list("", `name.matches("`+strings.Repeat("a{1000}", 100)+`")`).refused(t, fault.Invalid, "512")
	list("", "name").refused(t, fault.Invalid, "true or false")
	list("", "rank == 1").refused(t, fault.Invalid, "rank")
	list("", "int(name) == 1").refused(t, fault.Invalid, "fails on")
	list("", strings.Repeat(" ", 16<<10)+"true").refused(t, fault.Invalid, "16 KiB")
	list(strings.Repeat("a,", 8<<10)+"a", "").refused(t, fault.Invalid, "16")
}
