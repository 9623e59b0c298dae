package integration

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestFactsAreReadAndFilteredButNotWatched(t *testing.T) {
	t.Parallel()
	cluster, ctx := curatortest.New(t), limit(t)
	c := newClaimant(t, cluster.AdminConfig(), "web", "A", "B")
	cluster.AddNode("silent", nil)
	newClaimant(t, cluster.AdminConfig(), "diskless")
	site := func(value *structpb.Value) *structpb.Struct {
		return &structpb.Struct{Fields: map[string]*structpb.Value{"k": value, "row": structpb.NewNumberValue(4)}}
	}
	facts := &v1.Facts{Kernel: "6.12.9", Disks: []*v1.Disk{diskOf("B"), diskOf("C")}, Site: site(structpb.NewStringValue(strings.Repeat("x", 8000)))}
	facts.Disks[0].Name = "renamed"
	update := func(f *v1.Facts) result[*v1.UpdateFactsResponse] {
		return is(c.UpdateFacts(ctx, &v1.UpdateFactsRequest{Facts: f}))
	}
	update(facts).ok(t)
	n := get(t, c.admin, "web")
	equal(t, true, proto.Equal(facts, n.Facts))

	update(facts).ok(t)
	update(&v1.Facts{Site: site(structpb.NewStringValue(strings.Repeat("x", 8192)))}).refused(t, fault.Limit, "8192")
	update(&v1.Facts{Kernel: strings.Repeat("x", 64<<10)}).refused(t, fault.Limit, "65536")
	update(&v1.Facts{Kernel: strings.Repeat("\x01", 60<<10)}).refused(t, fault.Limit, "as indented JSON")
	update(&v1.Facts{Disks: slices.Repeat(facts.Disks, 129)}).refused(t, fault.Limit, "258 disks")
	deep := structpb.NewNullValue()
	for range 16 {
		deep = structpb.NewStructValue(site(deep))
	}
	update(&v1.Facts{Site: site(deep)}).refused(t, fault.Limit, "16 levels")
	update(&v1.Facts{BootTime: &timestamppb.Timestamp{Seconds: 1 << 60}}).refused(t, fault.Invalid, "boot time")
	equal(t, n.Version, get(t, c.admin, "web").Version)

	var changes []string
	for _, entry := range is(collect(c.admin.Management().ListHistory(ctx, &v1.ListHistoryRequest{Id: "web"}))).ok(t)[0].Entries {
		for _, change := range entry.Changes {
			if change.Kind == "disk" {
				changes = append(changes, change.Key+": "+change.OldValue+" -> "+change.NewValue)
			}
		}
	}
	equal(t, []string{`sda: serial "A", model "", 1.0 kB -> `, `sdc:  -> serial "C", model "", 1.0 kB`}, changes)

	for filter, want := range map[string][]string{
		`facts.kernel.startsWith("6.1.")`:                        {"diskless"},
		`!facts.kernel.startsWith("6.1.")`:                       {"web"},
		`facts.disks.exists(d, d.serial == "C" && d.size > 999)`: {"web"},
		`facts.disks[0].serial == "B"`:                           {"web"},
		`facts.site.row == 4`:                                    {"web"},
		`name == "silent" || facts.serial == "BOARD"`:            {"diskless", "silent"},
	} {
		equal(t, want, names(is(c.admin.ListNodes(ctx, &v1.ListNodesRequest{Filter: filter})).ok(t)))
	}
	is(c.admin.ListNodes(ctx, &v1.ListNodesRequest{Filter: `facts.kernal == ""`})).refused(t, fault.Invalid, "kernal")
	for _, withFacts := range []bool{true, false} {
		equal(t, withFacts, proto.Equal(facts, is(c.admin.ListNodes(ctx, &v1.ListNodesRequest{Selector: "host=web", WithFacts: withFacts})).ok(t)[0].Facts))
	}
	if event := is(is(c.admin.Curator().Watch(ctx, watchAll)).ok(t).Recv()).ok(t); len(event.Nodes) != 4 || proto.Size(event) > 2000 {
		t.Errorf("a watch gets %v", event)
	}

	// A successor does not inherit them.
	replacement := is(c.admin.Management().ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "web"})).ok(t).Ticket
	is(dial(t, withKey(cluster.AdminConfig(), identity.NewKey())).Curator().Register(ctx, &v1.RegisterRequest{Name: "web", Ticket: replacement})).ok(t)
	equal(t, true, get(t, c.admin, "web").Facts == nil)
}

func TestFactsThatComeWithAStatusShareItsWriteAndItsFate(t *testing.T) {
	t.Parallel()
	c := newClaimant(t, curatortest.New(t).AdminConfig(), "web")
	update := func(version string, f *v1.Facts) result[*v1.UpdateStatusResponse] {
		return is(c.UpdateStatus(limit(t), &v1.UpdateStatusRequest{Status: &v1.NodeStatus{Version: version}, Facts: f}))
	}
	before := get(t, c.admin, "web").Version
	equal(t, true, update("1", &v1.Facts{Kernel: "6.12.9"}).ok(t).TookFacts)
	update("2", &v1.Facts{Kernel: strings.Repeat("x", 64<<10)}).refused(t, fault.Limit, "65536")
	n := get(t, c.admin, "web")
	equal(t, []string{"1", "6.12.9"}, []string{n.Status.Version, n.Facts.Kernel})
	equal(t, before+1, n.Version)
	equal(t, false, update("3", nil).ok(t).TookFacts)
	equal(t, "6.12.9", get(t, c.admin, "web").Facts.Kernel)
}

func TestWatchersHearOfEachPercentOfAnErasureAndNoMore(t *testing.T) {
	t.Parallel()
	c := newClaimant(t, curatortest.New(t).AdminConfig(), "web", "A", "B")
	progress := func(doneBytes int64) *v1.Node {
		is(c.ReportEraseProgress(limit(t), &v1.ReportEraseProgressRequest{Disks: []*v1.DiskProgress{
			{Disk: diskOf("A"), Phase: v1.DiskProgress_PHASE_DONE}, {Disk: diskOf("B"), Phase: v1.DiskProgress_PHASE_ERASING, DoneBytes: doneBytes},
		}})).ok(t)
		return get(t, c.admin, "web")
	}
	c.request(false)
	equal(t, 0, len(progress(1).DiskProgress))
	c.begin()
	first, second := progress(400), progress(410)
	equal(t, true, proto.Equal(&v1.EraseProgress{Percent: 60, Disks: 2, DisksDone: 1}, first.Decommission.EraseProgress))
	equal(t, first.Version, second.Version)
	equal(t, 410, second.DiskProgress[1].DoneBytes)
	c.claim(succeeded, c.report("A", "B")).ok(t)
	late := progress(999)
	equal(t, true, late.DiskProgress == nil && late.Decommission.EraseProgress == nil)
}
