package wire

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func event(labels int) []byte {
	n := &curatorv1.Node{
		Id: "n_1", Name: "web-1", Version: 1 << 40, State: curatorv1.NodeState_NODE_STATE_UP, Labels: &curatorv1.NodeLabels{},
		Roles: &curatorv1.NodeRoles{}, CreateTime: &timestamppb.Timestamp{Seconds: 1}, Instance: &curatorv1.Instance{Source: "sheet"},
	}
	for i := range labels {
		n.Labels.Pairs = append(n.Labels.Pairs, &curatorv1.NodeLabels_Pair{Key: fmt.Sprint("key-", i), Value: "value", Source: curatorv1.Source_SOURCE_NODE})
	}
	return Marshal(&curatorv1.WatchEvent{Nodes: []*curatorv1.Node{n, {}}, Cursor: []byte{1}, StartOver: true})
}

func agreesWithProtobuf(t *testing.T, b []byte) (valid bool) {
	want, got := &curatorv1.WatchEvent{}, &curatorv1.WatchEvent{Cursor: []byte("stale"), Nodes: []*curatorv1.Node{{}}}
	wantErr, err := proto.Unmarshal(b, want), shared.Unmarshal(mem.BufferSlice{Bytes(b[:len(b)/2]), Bytes(b[len(b)/2:])}, got)
	if (wantErr == nil) != (err == nil) || err == nil && !proto.Equal(want, got) {
		t.Fatalf("%x: got %v (%v), want %v (%v)", b, got, err, want, wantErr)
	}
	return err == nil
}

func TestTheDecoderAgreesWithProtobufOnDamagedEvents(t *testing.T) {
	random, valid := rand.New(rand.NewPCG(1, 2)), 0
	const tries = 30_000
	for range tries {
		b := event(random.IntN(12))
		for range random.IntN(3) {
			b[random.IntN(len(b))] = []byte{0, 1, 0x0a, 0x32, 0x50, 0x80, byte(random.Uint32())}[random.IntN(7)]
		}
		if agreesWithProtobuf(t, b) {
			valid++
		}
	}
	if valid < tries/3 || valid > tries*9/10 {
		t.Errorf("%d of %d events were valid, which tests too little of one side", valid, tries)
	}
}

func TestTheDecoderAgreesWithProtobufOnTheReplyToAWrite(t *testing.T) {
	e := &curatorv1.WatchEvent{}
	if err := proto.Unmarshal(event(3), e); err != nil {
		t.Fatal(err)
	}
	whole := Marshal(&curatorv1.SetNodeLabelsResponse{Node: e.Nodes[0], Changed: true})
	renamed := Marshal(&curatorv1.SetNodeLabelsResponse{Node: &curatorv1.Node{Name: "web-2"}})
	for _, b := range [][]byte{nil, whole, whole[:len(whole)-1], slices.Concat(whole, renamed)} {
		want, got := &curatorv1.SetNodeLabelsResponse{}, &curatorv1.SetNodeLabelsResponse{Node: &curatorv1.Node{Id: "stale"}}
		if wantErr, err := proto.Unmarshal(b, want), Unmarshal(b, got); (wantErr == nil) != (err == nil) || err == nil && !proto.Equal(want, got) {
			t.Errorf("%x: got %v (%v), want %v (%v)", b, got, err, want, wantErr)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(event(2))
	f.Add(slices.Concat(event(0), event(20)))
	f.Fuzz(func(t *testing.T, b []byte) { agreesWithProtobuf(t, b) })
}

func TestMoreLabelsTakeNoMoreAllocations(t *testing.T) {
	allocations := func(b []byte) float64 {
		return testing.AllocsPerRun(20, func() {
			if err := Unmarshal(b, &curatorv1.WatchEvent{}); err != nil {
				t.Fatal(err)
			}
		})
	}
	if few, many := allocations(event(1)), allocations(event(128)); many > few {
		t.Errorf("%v allocations for one label, and %v for 128", few, many)
	}
}

func BenchmarkDecode(b *testing.B) {
	data := slices.Repeat(event(10), 100)
	for name, decode := range map[string]func(*curatorv1.WatchEvent) error{
		"protobuf": func(e *curatorv1.WatchEvent) error { return proto.Unmarshal(data, e) },
		"wire":     func(e *curatorv1.WatchEvent) error { return Unmarshal(data, e) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := decode(&curatorv1.WatchEvent{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
