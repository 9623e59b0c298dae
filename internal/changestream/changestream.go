// Package changestream carries unary calls on ChangeNodes streams: from the Go client to a member, and from a member
// to the leader. It has the encoding that both ends share, and the calling end.
package changestream

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Window is how many changes of one stream a member has under way, or with an outcome that is not sent yet.
const Window = 512

// Immediate is the header of a stream whose changes the member must start at once or refuse: none waits for another, or
// for a leader. A change cannot be cancelled, so one that waited could be made long after its caller had given it up.
const Immediate = "curator-immediate"

// A request and a response are both a list of entries, and an entry is a tag and one message. So each entry can be
// encoded by itself, and a reply can be passed on undecoded.
const (
	entriesField protowire.Number = 1
	tagField     protowire.Number = 1
	// FailureField is the field of an outcome that is an error.
	FailureField protowire.Number = 2
)

var (
	calls           = (&curatorv1.ChangeNodesRequest_Change{}).ProtoReflect().Descriptor().Oneofs().ByName("call")
	fields, methods = describeCalls()
)

// describeCalls pairs the path of each method that a stream can carry with the field for its request and its reply.
func describeCalls() (fields map[string]protowire.Number, methods map[protowire.Number]string) {
	fields, methods = map[string]protowire.Number{}, map[protowire.Number]string{}
	service := curatorv1.File_curator_v1_management_proto.Services().ByName("ManagementService")
	for i := range service.Methods().Len() {
		m := service.Methods().Get(i)
		for j := range calls.Fields().Len() {
			if f := calls.Fields().Get(j); f.Message() == m.Input() {
				path := "/" + string(service.FullName()) + "/" + string(m.Name())
				fields[path], methods[f.Number()] = f.Number(), path
			}
		}
	}
	return fields, methods
}

// Carries reports whether a stream can carry calls of the method at that path.
func Carries(method string) bool { return fields[method] != 0 }

// CallOf returns the call in a change, with the field for its reply. The request is nil if this code knows no such call.
func CallOf(change *curatorv1.ChangeNodesRequest_Change) (method string, request proto.Message, field protowire.Number) {
	m := change.ProtoReflect()
	f := m.WhichOneof(calls)
	if f == nil {
		return "", nil, 0
	}
	return methods[f.Number()], m.Get(f).Message().Interface(), f.Number()
}

// Entry is one change or one outcome.
type Entry struct {
	Tag   uint64
	Field protowire.Number
	// Body is the encoded message in that field.
	Body []byte
}

func (e Entry) size() int {
	return protowire.SizeTag(tagField) + protowire.SizeVarint(e.Tag) + protowire.SizeTag(e.Field) + protowire.SizeBytes(len(e.Body))
}

// Pack encodes as many of the entries as make one message, and at least one. It returns the others.
func Pack(entries []Entry) (message *wire.Message, rest []Entry) {
	count, size := 0, 0
	for ; count < len(entries) && size < wire.ChunkBytes; count++ {
		size += protowire.SizeTag(entriesField) + protowire.SizeBytes(entries[count].size())
	}
	b := make([]byte, 0, size)
	for _, e := range entries[:count] {
		b = protowire.AppendVarint(protowire.AppendTag(b, entriesField, protowire.BytesType), uint64(e.size())) //nolint:gosec // a length
		b = protowire.AppendVarint(protowire.AppendTag(b, tagField, protowire.VarintType), e.Tag)
		b = wire.AppendField(b, e.Field, e.Body)
	}
	return &wire.Message{Parts: []wire.Part{wire.Bytes(b)}}, entries[count:]
}

var errGarbled = errors.New("the member sent outcomes that cannot be decoded")

// unpack appends the entries of a message. Their bodies point into it.
func unpack(entries []Entry, message []byte) ([]Entry, error) {
	valid := true
	each := func(b []byte, f func(protowire.Number, protowire.Type, []byte)) {
		for valid && len(b) > 0 {
			number, kind, size := protowire.ConsumeField(b)
			if valid = size > 0; valid {
				_, _, tagSize := protowire.ConsumeTag(b)
				f(number, kind, b[tagSize:size])
				b = b[size:]
			}
		}
	}
	each(message, func(number protowire.Number, kind protowire.Type, value []byte) {
		if number != entriesField || kind != protowire.BytesType {
			return
		}
		var e Entry
		entry, _ := protowire.ConsumeBytes(value)
		each(entry, func(number protowire.Number, kind protowire.Type, value []byte) {
			if number == tagField && kind == protowire.VarintType {
				e.Tag, _ = protowire.ConsumeVarint(value)
			} else if kind == protowire.BytesType && (number == FailureField || methods[number] != "") {
				e.Field = number
				e.Body, _ = protowire.ConsumeBytes(value)
			}
		})
		valid = valid && e.Field != 0
		entries = append(entries, e)
	})
	if !valid {
		return nil, errGarbled
	}
	return entries, nil
}
