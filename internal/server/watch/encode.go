package watch

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wire"
)

// Encoded returns a node as one element of a reply's list of nodes. Each version is encoded once.
func Encoded(e *store.Entry) wire.Part {
	return e.Encoding(func(n *node.Node) wire.Part {
		return wire.Bytes(wire.AppendField(nil, wire.NodesField, wire.Marshal(n.Proto())))
	})
}

// AppendWith appends to b what [Encoded] returns, with more encoded fields inside the node.
func AppendWith(b []byte, e *store.Entry, fields []byte) []byte {
	body, _ := protowire.ConsumeBytes(Encoded(e).ReadOnlyData()[protowire.SizeTag(wire.NodesField):])
	return wire.AppendField(b, wire.NodesField, body, fields)
}
