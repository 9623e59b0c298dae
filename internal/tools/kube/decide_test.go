package kube

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"pgregory.net/rapid"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	stateNew       = curatorv1.NodeState_NODE_STATE_NEW
	stateUp        = curatorv1.NodeState_NODE_STATE_UP
	stateRequested = curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
	stateCleaning  = curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
	stateGone      = curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
)

// TestMain seeds the property test. -rapid.seed on the command line picks other cases.
func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.nofailfile", "true") != nil {
		panic("rapid's flags have changed")
	}
	os.Exit(m.Run())
}

func defaultPolicy() Policy {
	return Policy{
		Cluster: "lab", ClusterID: "id-of-lab", KubeID: "0000aaaa",
		LabelPrefix: DefaultLabelPrefix, ProviderScheme: DefaultProviderScheme, HoldName: DefaultHoldName, VolumeTimeout: time.Hour,
	}
}

// record returns a held record called web with these KEY=VALUE labels.
func record(state curatorv1.NodeState, pairs ...string) *curatorv1.Node {
	rec := &curatorv1.Node{
		Id: "first", Name: "web", Version: 1, State: state, Labels: &curatorv1.NodeLabels{},
		Holds: []*curatorv1.Hold{{Name: DefaultHoldName, Reason: "Kubernetes 0000aaaa: " + heldReason}},
	}
	if state == stateGone {
		rec.Decommission = &curatorv1.Decommission{Cleanup: curatorv1.Cleanup_CLEANUP_DONE}
	}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		rec.Labels.Pairs = append(rec.Labels.Pairs, &curatorv1.NodeLabels_Pair{Key: key, Value: value})
	}
	return rec
}

func bareNode(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func with[T any](value T, change func(T)) T {
	change(value)
	return value
}

// after returns kn as the decision leaves it.
func after(p Policy, kn *corev1.Node, rec *curatorv1.Node) *corev1.Node {
	if next := p.Decide(Subject{Node: kn, Record: rec}).Node; next != nil {
		return next
	}
	return kn
}

func TestDecide(t *testing.T) {
	stamped := func() *corev1.Node { return after(defaultPolicy(), bareNode("web"), record(stateUp)) }
	namesake := defaultPolicy()
	namesake.ClusterID = "another id"
	foreign := after(namesake, bareNode("web"), record(stateUp))
	unheld := with(record(stateUp), func(r *curatorv1.Node) { r.Holds = nil })
	restored := with(record(stateRequested), func(r *curatorv1.Node) { r.Holds = append(r.Holds, &curatorv1.Hold{Name: nodeview.RestoredHold}) })
	heldFor := func(state curatorv1.NodeState, reason string) *curatorv1.Node {
		return with(record(state), func(r *curatorv1.Node) { r.Holds[0].Reason = reason })
	}
	labelled := with(bareNode("web"), func(kn *corev1.Node) { kn.Labels = map[string]string{"curator.internal/cluster": "lab2"} })
	providerID := func(id string) *corev1.Node {
		return with(bareNode("web"), func(kn *corev1.Node) { kn.Spec.ProviderID = id })
	}

	for name, test := range map[string]struct {
		kn           *corev1.Node
		rec          *curatorv1.Node
		pruneUnknown bool
		want         Action
		writes       bool
		reason       string
	}{
		"neither":                     {want: None},
		"record alone":                {rec: unheld, want: None},
		"hold without a Node":         {rec: record(stateUp), want: Release},
		"new Node":                    {kn: bareNode("web"), rec: record(stateUp, "rack=a"), want: Sync, writes: true, reason: "curator.internal/rack=a"},
		"expected machine":            {kn: bareNode("web"), rec: record(curatorv1.NodeState_NODE_STATE_EXPECTED), want: Sync, writes: true},
		"agreeing":                    {kn: stamped(), rec: record(stateUp), want: Agree},
		"only the hold is missing":    {kn: stamped(), rec: unheld, want: Sync, reason: "hold"},
		"requested":                   {kn: stamped(), rec: record(stateRequested), want: Drain, writes: true},
		"cleaning up":                 {kn: bareNode("web"), rec: record(stateCleaning), want: Drain, writes: true},
		"request from a backup":       {kn: stamped(), rec: restored, want: Pause, reason: nodeview.RestoredHold},
		"decommissioned":              {kn: stamped(), rec: record(stateGone), want: Delete},
		"decommissioned, unstamped":   {kn: bareNode("web"), rec: record(stateGone), want: Ignore},
		"decommissioned namesake":     {kn: stamped(), rec: with(record(stateGone), func(r *curatorv1.Node) { r.Id = "second" }), want: Prune},
		"absent":                      {kn: stamped(), want: Prune},
		"absent, annotations lost":    {kn: with(stamped(), func(kn *corev1.Node) { kn.Annotations = nil }), want: Prune},
		"unstamped":                   {kn: bareNode("web"), want: Ignore, reason: "--prune-unknown"},
		"unstamped, prune unknown":    {kn: bareNode("web"), pruneUnknown: true, want: Prune},
		"provider ID from a kubelet":  {kn: providerID("curator://lab/web"), want: Ignore},
		"another cluster's ID":        {kn: providerID("curator://lab2/web"), pruneUnknown: true, want: Ignore},
		"cluster of the same name":    {kn: foreign, pruneUnknown: true, want: Ignore, reason: "another"},
		"cluster founded again":       {kn: foreign, rec: record(stateUp), want: ForeignNode, reason: "remove its annotation curator.internal/cluster-id."},
		"another's Node, requested":   {kn: foreign, rec: record(stateRequested), want: ForeignNode},
		"another cluster's label":     {kn: labelled, rec: record(stateUp), want: ForeignNode, reason: "remove its label curator.internal/cluster."},
		"only another's provider ID":  {kn: providerID("curator://lab2/web"), rec: record(stateUp), want: Sync, writes: true},
		"another's hold":              {rec: heldFor(stateUp, "Kubernetes 1111bbbb: x"), want: ForeignHold, reason: "--adopt-holds 1111bbbb"},
		"another's hold, and a Node":  {kn: stamped(), rec: heldFor(stateRequested, "Kubernetes 1111bbbb: x"), want: ForeignHold},
		"another owner, our words":    {rec: with(record(stateUp), func(r *curatorv1.Node) { r.Holds[0].Owner = "kubernetes/1111bbbb" }), want: ForeignHold, reason: "--adopt-holds 1111bbbb"},
		"our hold, another's words":   {rec: with(heldFor(stateUp, "Kubernetes 1111bbbb: x"), func(r *curatorv1.Node) { r.Holds[0].Owner = "kubernetes/0000aaaa" }), want: Release},
		"unsigned hold":               {rec: heldFor(stateUp, heldReason), want: Release},
		"unsigned hold, and a Node":   {kn: stamped(), rec: heldFor(stateUp, heldReason), want: Sync, reason: "hold"},
		"unapproved":                  {kn: bareNode("web"), rec: record(stateNew), pruneUnknown: true, want: Ignore, reason: "not approved"},
		"no state":                    {kn: stamped(), rec: record(0), want: Refuse},
		"state of a later version":    {kn: stamped(), rec: record(99), want: Refuse, reason: "99"},
		"malformed label":             {kn: stamped(), rec: record(stateGone, "a b=c"), want: Refuse},
		"repeated label":              {kn: stamped(), rec: record(stateUp, "a=1", "a=2"), want: Refuse},
		"malformed, held and no Node": {rec: with(record(stateUp), func(r *curatorv1.Node) { r.Version = 0 }), want: Refuse},
	} {
		t.Run(name, func(t *testing.T) {
			p := defaultPolicy()
			p.PruneUnknown = test.pruneUnknown
			d := p.Decide(Subject{Node: test.kn, Record: test.rec})
			if d.Action != test.want || (d.Node != nil) != test.writes || !strings.Contains(d.Reason, test.reason) || !strings.HasSuffix(d.Reason, ".") {
				t.Errorf("got %s %q, writing %v; want %s with %q, writing %v", d.Action, d.Reason, d.Node != nil, test.want, test.reason, test.writes)
			}
		})
	}
}

func TestCollidingAndRefusedLabelsAreSkipped(t *testing.T) {
	p := defaultPolicy()
	p.Renames = map[string]string{"shelf": "curator.internal/rack", "odd-": "example.com/odd"}
	rec := record(stateUp, "cluster=x", "instance-type=x", "rack=x", "key-=x", "value=x-", "shelf=s", "odd-=o", "fine=f")
	d := p.Decide(Subject{Node: after(p, bareNode("web"), record(stateUp, "value=once-fine")), Record: rec})
	want := map[string]string{"curator.internal/cluster": "lab", "curator.internal/rack": "s", "example.com/odd": "o", "curator.internal/fine": "f"}
	if diff := cmp.Diff(want, d.Node.Labels); diff != "" {
		t.Error(diff)
	}
	var skipped []string
	for _, problem := range d.Problems {
		skipped = append(skipped, strings.Fields(problem)[1])
	}
	if want := []string{"cluster", "instance-type", "rack", "key-", "value"}; !slices.Equal(skipped, want) {
		t.Errorf("got problems %q, want one for each of %q", d.Problems, want)
	}
}

func TestLabelsThatAMachineBroughtWaitForApproval(t *testing.T) {
	rec := record(stateNew, "listed=1", "own=1", "ticket=1")
	rec.Instance = &curatorv1.Instance{Source: "sheet"}
	for i, source := range []curatorv1.Source{curatorv1.Source_SOURCE_INVENTORY, curatorv1.Source_SOURCE_NODE, curatorv1.Source_SOURCE_TICKET} {
		rec.Labels.Pairs[i].Source = source
	}
	kn := after(defaultPolicy(), bareNode("web"), rec)
	if diff := cmp.Diff(map[string]string{"curator.internal/cluster": "lab", "curator.internal/listed": "1"}, kn.Labels); diff != "" {
		t.Error(diff)
	}
	rec.State = curatorv1.NodeState_NODE_STATE_STANDBY
	if got := after(defaultPolicy(), kn, rec).Labels; len(got) != 4 {
		t.Errorf("once approved, it has the labels %v", got)
	}
}

func TestRoleLabelsOfOthersStay(t *testing.T) {
	kn := bareNode("web")
	kn.Labels = map[string]string{controlPlaneLabel: "", workerLabel: "true"}
	worker := record(stateUp)
	worker.Roles = &curatorv1.NodeRoles{KubernetesWorker: &curatorv1.NodeRoles_KubernetesWorker{}}
	kn = after(defaultPolicy(), after(defaultPolicy(), kn, worker), record(stateUp))
	if diff := cmp.Diff(map[string]string{controlPlaneLabel: "", workerLabel: "true", "curator.internal/cluster": "lab"}, kn.Labels); diff != "" {
		t.Error(diff)
	}
}

// Whatever records and settings came before, one decision leaves a Node as if there had been none.
func TestOneDecisionConverges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original := bareNode("web")
		original.Labels = map[string]string{"kubernetes.io/hostname": "web", "example.com/theirs": "1"}
		original.Spec.Unschedulable = rapid.Bool().Draw(t, "cordoned")
		kn := original
		for range rapid.IntRange(1, 5).Draw(t, "steps") {
			p := defaultPolicy()
			p.LabelPrefix = rapid.SampledFrom([]string{DefaultLabelPrefix, "example.com"}).Draw(t, "prefix")
			p.Renames = rapid.SampledFrom([]map[string]string{nil, {"a": "topology.kubernetes.io/zone"}, {"a": "example.com/b"}}).Draw(t, "renames")
			rec := record(rapid.SampledFrom([]curatorv1.NodeState{stateUp, stateRequested}).Draw(t, "state"))
			pairs := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "c-", "cluster"}), rapid.SampledFrom([]string{"1", "2", "3_"})).Draw(t, "labels")
			for _, key := range slices.Sorted(maps.Keys(pairs)) {
				rec.Labels.Pairs = append(rec.Labels.Pairs, &curatorv1.NodeLabels_Pair{Key: key, Value: pairs[key]})
			}
			if rapid.Bool().Draw(t, "worker") {
				rec.Roles = &curatorv1.NodeRoles{KubernetesWorker: &curatorv1.NodeRoles_KubernetesWorker{}}
			}

			given, copied := kn, kn.DeepCopy()
			kn = after(p, kn, rec)
			if diff := cmp.Diff(copied, given); diff != "" {
				t.Fatalf("Decide changed its argument: %s", diff)
			}
			if diff := cmp.Diff(after(p, original, rec), kn); diff != "" {
				t.Fatalf("the past left a trace: %s", diff)
			}
			if again := p.Decide(Subject{Node: kn, Record: rec}); again.Node != nil {
				t.Fatalf("a second decision writes: %s", again.Reason)
			}
			if errs := metavalidation.ValidateLabels(kn.Labels, nil); len(errs) > 0 || kn.Labels["example.com/theirs"] != "1" {
				t.Fatalf("labels %v: %v", kn.Labels, errs)
			}
			if want := original.Spec.Unschedulable || decommissioning(rec); kn.Spec.Unschedulable != want {
				t.Fatalf("unschedulable is %v", !want)
			}
		}
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, pairs := range map[string][]string{
		"KEY=K8S_KEY":            {"zone"},
		"curator key first":      {"topology.kubernetes.io/zone=zone"},
		"would refuse":           {"zone=a/b/c"},
		"itself":                 {"site=curator.internal/cluster"},
		`"a" to both`:            {"a=x", "a=y"},
		`both "a" and "b" to x;`: {"a=x", "b=x"},
	} {
		p := defaultPolicy()
		var err error
		if p.Renames, err = ParseRenames(pairs); err == nil {
			err = p.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--map %q: got %v, want %q", pairs, err, want)
		}
	}
	for flag, change := range map[string]func(*Policy){
		"--label-prefix":    func(p *Policy) { p.LabelPrefix = "example.com/" },
		"--provider-scheme": func(p *Policy) { p.ProviderScheme = "curator://" },
		"--adopt-holds":     func(p *Policy) { p.AdoptHolds = "true" },
		"--hold-name":       func(p *Policy) { p.HoldName = nodeview.RestoredHold },
	} {
		p := defaultPolicy()
		if err := with(&p, change).Validate(); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("got %v, want an error about %s", err, flag)
		}
	}
}
