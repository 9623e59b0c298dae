package node

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func list(keysAndValues ...string) (l []labels.Label) {
	for pair := range slices.Chunk(keysAndValues, 2) {
		l = append(l, labels.Label{Key: pair[0], Value: pair[1]})
	}
	return l
}

func TestRelabelAgreesWithThePublicPatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	n, model, overflows := inState(t, Up), map[string]string{}, 0
	for range 3000 {
		patch := labels.Patch{Replace: random.IntN(40) == 0}
		for _, k := range random.Perm(160)[:random.IntN(30)] {
			if key := fmt.Sprint("k", k); random.IntN(5) == 0 {
				patch.Delete = append(patch.Delete, key)
			} else {
				patch.Upsert = append(patch.Upsert, labels.Label{Key: key, Value: fmt.Sprint(random.IntN(2))})
			}
		}
		want, wantErr := patch.Apply(model)
		next := n.Clone()
		changed, err := next.Relabel(patch)
		if wantErr != nil {
			refused(t, err, fault.Limit)
			overflows++
			continue
		}
		sorted := slices.IsSortedFunc(next.Labels, func(a, b *Pair) int { return strings.Compare(a.Key, b.Key) })
		if err != nil || !sorted || !maps.Equal(want, PairMap(next.Labels)) || changed == maps.Equal(want, model) || changed == next.Equal(n) {
			t.Fatalf("%+v on %v gave %v, %v, %v", patch, model, next.Labels, changed, err)
		}
		n, model = next, want
	}
	if overflows == 0 {
		t.Error("the limit was never reached")
	}
}

func TestNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "web-1.example.org": true, "10": true, strings.Repeat("a", 63): true, strings.Repeat("a.", 126) + "a": true,
		"": false, "Web": false, "a_b": false, "-a": false, "a-": false, "a..b": false, "a.": false, "a\n": false, NewID(): false,
		strings.Repeat("a", 64): false, strings.Repeat("a.", 126) + "aa": false,
	} {
		if err := ValidateName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestClusternet(t *testing.T) {
	raw := make([]byte, 32)
	zero := base64.StdEncoding.EncodeToString(raw)
	raw[0] = 9
	key := base64.StdEncoding.EncodeToString(raw)
	raw[31] = 0x80
	networks := []netip.Prefix{netip.MustParsePrefix("10.192.0.0/11"), netip.MustParsePrefix("fd00::/16")}
	for _, c := range []struct{ key, prefixes, complaint string }{
		{key, "", ""},
		{key, "10.192.0.0/11 fd00:3::/64", ""},
		{"", "", "not a WireGuard"},
		{zero, "", "not a WireGuard"},
		{key + "\n", "", "not a WireGuard"},
		{base64.StdEncoding.EncodeToString(raw), "", "not a WireGuard"},
		{key, "10.192.3.1/24", "write 10.192.3.0/24"},
		{key, "FD00:3::/64", "write fd00:3::/64"},
		{key, "10.192.3.0", "not a prefix"},
		{key, "::ffff:10.192.3.0/120", "not a prefix"},
		{key, "10.192.0.0/16 10.192.3.0/24", "overlap"},
		{key, "10.192.0.0/10", "outside"},
		{key, "0.0.0.0/0", "outside"},
		{key, "fd01::/64", "outside"},
	} {
		in := &curatorv1.NodeClusterNetworking{WireguardPubkey: c.key}
		for cidr := range strings.FieldsSeq(c.prefixes) {
			in.Prefixes = append(in.Prefixes, &curatorv1.NodeClusterNetworking_Prefix{Cidr: cidr})
		}
		parsed, err := ParseClusternet(in)
		if err == nil {
			err = inState(t, Up).SetClusternet(parsed, networks)
		}
		if (err == nil) != (c.complaint == "") || !strings.Contains(fmt.Sprint(err), c.complaint) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestStatusChangesOnlyWithItsContent(t *testing.T) {
	n := inState(t, Up)
	set := func(address string, run uint64, at time.Time) {
		status, err := ParseStatus(&curatorv1.NodeStatus{ExternalAddress: address, DetectedCapacity: map[string]string{"cpu": "8", "memory": "1Gi"}})
		must(t, err, n.SetStatus(status, run, at))
	}
	set("2001:DB8::7", 1, now)
	before := n.Clone()
	set("2001:db8::7", 2, now.Add(time.Hour))
	if !n.Equal(before) || n.Status.Address != "2001:db8::7" {
		t.Errorf("the same status changed the record to %v", n.Status)
	}
	n.FlagClone(true, now)
	set("192.0.2.9", 2, now)
	if n.Status.Address != "2001:db8::7" {
		t.Error("a clone flapped the status")
	}
	set("192.0.2.8", 1, now)
	if n.Status.Address != "192.0.2.8" {
		t.Error("the run that wrote the status cannot change it")
	}

	_, err := ParseStatus(&curatorv1.NodeStatus{Version: strings.Repeat("v", maxStatusBytes)})
	refused(t, err, fault.Limit)
	_, err = ParseStatus(&curatorv1.NodeStatus{ExternalAddress: "fe80::1%eth0\nEndpoint"})
	refused(t, err, fault.Invalid)
}

func TestAnInventoryChangesOnlyWhatItOwns(t *testing.T) {
	n := inState(t, Expected)
	_, err := n.Import("sheet", Machine{Labels: list("rack", "r1", "row", "1", "zone", "a"), Capacity: list("cpu", "4")})
	must(t, err)
	_, err = n.Relabel(labels.Patch{Upsert: list("rack", "r1")})
	must(t, err, n.Resize(labels.Patch{Upsert: list("cpu", "8")}))
	before := n.Clone()

	kept, err := n.Import("sheet", Machine{Labels: list("rack", "r2", "zone", "b"), Capacity: list("cpu", "4")})
	must(t, err)
	wantKept := []*Kept{
		{Kind: "label", Key: "rack", Value: "r1", Wanted: "r2", Source: curatorv1.Source_SOURCE_OPERATOR},
		{Kind: "capacity", Key: "cpu", Value: "8", Wanted: "4", Source: curatorv1.Source_SOURCE_OPERATOR},
	}
	wantChanges := Changes{{Kind: "label", Key: "row", OldValue: "1"}, {Kind: "label", Key: "zone", OldValue: "a", NewValue: "b"}}
	if diff := cmp.Diff(wantKept, kept, protocmp.Transform()) + cmp.Diff(wantChanges, Diff(before, n), protocmp.Transform()); diff != "" {
		t.Error(diff)
	}

	_, err = n.Import("cloud", Machine{})
	refused(t, err, fault.Taken)
	if n.Prune("cloud") || n.Instance.Missing || !n.Prune("sheet") || inState(t, Pending).Prune("sheet") {
		t.Error("only its own source may prune a node, and only an EXPECTED one is deleted")
	}
	must(t, n.Hold("kubernetes", "", "", ""))
	if n.Prune("sheet") {
		t.Error("a held node is deleted")
	}
}

func TestACloneHasEveryField(t *testing.T) {
	n := &Node{storagev1.Node{
		Id: "i", Name: "n", Version: 1, State: Up, CreateTime: 1, Key: []byte{1}, Roles: []Role{1}, TicketRoles: []Role{1},
		Labels: Pairs(list("l", "1"), ByNode), Capacity: Pairs(list("c", "1"), ByNode), Holds: Pairs(list("h", "1"), untyped),
		Status: &storagev1.Node_Status{Time: 1}, Clusternet: &storagev1.Node_Clusternet{WireguardPort: 1},
		Instance: &storagev1.Node_Instance{Missing: true}, Decommission: &storagev1.Node_Decommission{Forced: true},
		Member: &storagev1.Node_Member{Endpoint: "e"}, KeyRotationRequested: true, ReplacementTicket: "t", Cloned: true,
		Hardware: &Hardware{SystemUuid: "u"}, OtherHardware: &Hardware{SystemUuid: "o"}, HardwareBoot: 1, RollbackId: "r", RestoredVersion: 1,
		DisplacedStatus: &storagev1.Node_Status{Time: 2}, Maintenance: &storagev1.Node_Maintenance{Reason: "r"}, RebootTime: 1, FactsTime: 1, Annotations: Pairs(list("note", "a b"), ByOperator),
	}}
	fields := n.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if !n.ProtoReflect().Has(fields.Get(i)) {
			t.Errorf("set %s here, and copy it in Clone", fields.Get(i).Name())
		}
	}
	if diff := cmp.Diff(&n.Node, &n.Clone().Node, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}

	// A refused write and a dry run change the copy, and count on the original staying as it was.
	want, changed := proto.CloneOf(&n.Node), n.Clone()
	changed.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsList() && field.Enum() != nil:
			value.List().Set(0, protoreflect.ValueOfEnum(2))
		case field.IsList():
			value.List().Set(0, value.List().NewElement())
		case field.Message() != nil:
			proto.Reset(value.Message().Interface())
		}
		return true
	})
	if diff := cmp.Diff(want, &n.Node, protocmp.Transform()); diff != "" {
		t.Errorf("a change to the copy reached the original: %s", diff)
	}
}

// The conversions between the two are casts.
func TestStoredEnumsMatchTheAPIs(t *testing.T) {
	for _, pair := range [][2]map[int32]string{
		{storagev1.State_name, curatorv1.NodeState_name}, {storagev1.Role_name, curatorv1.Role_name},
		{storagev1.Source_name, curatorv1.Source_name}, {storagev1.Cleanup_name, curatorv1.Cleanup_name},
		{storagev1.UserRole_name, curatorv1.UserRole_name}, {storagev1.CleanupHook_name, curatorv1.CleanupHook_name},
		{storagev1.MaintenancePhase_name, curatorv1.MaintenancePhase_name},
	} {
		if !maps.EqualFunc(pair[0], pair[1], func(stored, api string) bool { return stored == strings.TrimPrefix(api, "NODE_") }) {
			t.Errorf("%v differs from %v", pair[0], pair[1])
		}
	}
}
