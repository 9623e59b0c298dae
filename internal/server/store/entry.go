package store

import (
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/wire"
)

// Entry is one version of a node. It never changes, so it can be kept and shared without a lock.
type Entry struct {
	*node.Node
	// Revision is that of the commit that wrote this version.
	Revision int64
	// Serial stands for the node's id in less memory, within this mirror.
	Serial uint32

	once    sync.Once
	encoded wire.Part
}

// Encoded returns the node as one element of a reply's list of nodes. It is encoded when first asked for, and
// then shared by every reader.
func (e *Entry) Encoded() wire.Part {
	e.once.Do(func() { e.encoded = wire.Bytes(wire.AppendField(nil, wire.NodesField, wire.Marshal(e.Proto()))) })
	return e.encoded
}

// AppendWith appends to b what Encoded returns, with more encoded fields inside the node.
func (e *Entry) AppendWith(b, fields []byte) []byte {
	body, _ := protowire.ConsumeBytes(e.Encoded().ReadOnlyData()[protowire.SizeTag(wire.NodesField):])
	return wire.AppendField(b, wire.NodesField, body, fields)
}
