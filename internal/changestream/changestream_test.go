package changestream

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestEachReplyHasTheNumberOfItsRequest(t *testing.T) {
	outcome := (&curatorv1.ChangeNodesResponse_Outcome{}).ProtoReflect().Descriptor().Fields()
	service := curatorv1.File_curator_v1_management_proto.Services().ByName("ManagementService")
	if len(fields) != calls.Fields().Len() || outcome.Len() != len(fields)+2 || outcome.ByName("failure").Number() != FailureField {
		t.Fatalf("%d methods for %d requests and %d fields of an outcome", len(fields), calls.Fields().Len(), outcome.Len())
	}
	for path, number := range fields {
		m := service.Methods().ByName(protoreflect.Name(path[len(service.FullName())+2:]))
		if got := outcome.ByNumber(number); got == nil || got.Message() != m.Output() || m.IsStreamingServer() {
			t.Errorf("field %d of an outcome is %v, but %s returns %s", number, got, path, m.Output().Name())
		}
	}
}

func TestEntriesAreWhatProtobufMakesOfThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 9))
	var entries []Entry
	want := &curatorv1.ChangeNodesResponse{}
	for i := range 300 {
		tag := random.Uint64() >> random.IntN(65)
		reply := &curatorv1.HoldNodeResponse{}
		if i%5 > 0 {
			reply.Node = &curatorv1.Node{Name: string(bytes.Repeat([]byte("x"), random.IntN(4000)))}
		}
		entries = append(entries, Entry{tag, fields[curatorv1.ManagementService_HoldNode_FullMethodName], wire.Marshal(reply)})
		want.Outcomes = append(want.Outcomes, &curatorv1.ChangeNodesResponse_Outcome{Tag: tag, Result: &curatorv1.ChangeNodesResponse_Outcome_HoldNode{HoldNode: reply}})
	}

	got, messages := &curatorv1.ChangeNodesResponse{}, 0
	for rest := entries; len(rest) > 0; messages++ {
		var message *wire.Message
		message, rest = Pack(rest)
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(message.Bytes(), got); err != nil || len(message.Bytes()) > wire.ChunkBytes+4100 {
			t.Fatalf("a message of %d bytes: %v", len(message.Bytes()), err)
		}
	}
	if !proto.Equal(got, want) || messages < 3 {
		t.Errorf("protobuf reads other outcomes from the %d messages", messages)
	}
	encoded := wire.Marshal(want)
	unpacked, err := unpack(nil, encoded)
	if diff := cmp.Diff(entries, unpacked, cmpopts.EquateEmpty()); err != nil || diff != "" {
		t.Errorf("%v: %.500s", err, diff)
	}
	for _, garbled := range [][]byte{encoded[:len(encoded)-1], {0xff}, wire.Marshal(&curatorv1.ChangeNodesResponse{Outcomes: []*curatorv1.ChangeNodesResponse_Outcome{{Tag: 1}}})} {
		if _, err := unpack(nil, garbled); err == nil {
			t.Errorf("%.20x was taken for outcomes", garbled)
		}
	}
}
