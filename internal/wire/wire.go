// Package wire lets many gRPC messages share bytes that were encoded once, and decodes lists of nodes cheaply. It is
// the only user of gRPC's experimental buffer and codec interfaces.
package wire

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// ChunkBytes is where a stream of records starts its next message. It is far below the 1 MiB that the API allows,
// since the reader needs a buffer of this size for each stream, and no record adds enough to pass that limit.
const ChunkBytes = 128 << 10

// Part is some encoded fields. It never changes.
type Part = mem.Buffer

// Message is sent as its parts, one after another, which protobuf reads as one message. Sending copies nothing.
type Message struct{ Parts []Part }

// Bytes returns the whole message, which must not be changed.
func (m *Message) Bytes() []byte {
	if len(m.Parts) == 1 {
		return m.Parts[0].ReadOnlyData()
	}
	return mem.BufferSlice(m.Parts).Materialize()
}

// AsField returns a message whose one field is m.
func (m *Message) AsField(number protowire.Number) *Message {
	head := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(mem.BufferSlice(m.Parts).Len())) //nolint:gosec // a length
	return &Message{Parts: append([]Part{Bytes(head)}, m.Parts...)}
}

// Bytes makes a part of b, which must not change afterwards.
func Bytes(b []byte) Part { return mem.SliceBuffer(b) }

// Marshal encodes m, which must hold only valid text, as all does that came in through protobuf.
func Marshal(m proto.Message) []byte {
	b, err := proto.Marshal(m)
	if err != nil {
		panic(fmt.Sprintf("encoding %T: %v", m, err))
	}
	return b
}

// AppendField appends to b a field whose value is the message that the pieces make together.
func AppendField(b []byte, number protowire.Number, pieces ...[]byte) []byte {
	size := 0
	for _, p := range pieces {
		size += len(p)
	}
	b = protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
	for _, p := range pieces {
		b = append(b, p...)
	}
	return b
}

// ServerOption lets a server send a *[Message] wherever it could send a protobuf message.
func ServerOption() grpc.ServerOption { return grpc.ForceServerCodecV2(shared) }

// CallOption makes a call decode nodes cheaply, and lets it receive into a *[Message], to pass a reply on undecoded.
func CallOption() grpc.CallOption { return grpc.ForceCodecV2(shared) }

var shared = codec{encoding.GetCodecV2(grpcproto.Name)}

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if m, ok := v.(*Message); ok {
		return m.Parts, nil
	}
	return c.CodecV2.Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch m := v.(type) {
	case *Message:
		m.Parts = []Part{Bytes(data.Materialize())}
		return nil
	case *curatorv1.WatchEvent, *curatorv1.ListNodesResponse, *curatorv1.SetNodeLabelsResponse:
		whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
		defer whole.Free()
		return Unmarshal(whole.ReadOnlyData(), v.(proto.Message))
	}
	return c.CodecV2.Unmarshal(data, v)
}
