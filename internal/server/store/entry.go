package store

import (
	"sync"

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

// Encoding returns what encode makes of this version. It is made when first asked for, and then shared by every
// reader, so all callers must pass the same function.
func (e *Entry) Encoding(encode func(*node.Node) wire.Part) wire.Part {
	e.once.Do(func() { e.encoded = encode(e.Node) })
	return e.encoded
}
