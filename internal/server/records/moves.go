package records

import (
	"encoding/hex"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Moves say which keys' holders have followed a rotation of the CA. Each is named by its key, in hex. They have no
// summary, since a whole fleet's would crowd out the rest of history.
var Moves = store.Define(store.Table[*storagev1.Move]{
	Kind:    "move",
	Name:    func(m *storagev1.Move) string { return hex.EncodeToString(m.Key) },
	Level:   node.CARotation,
	Routine: true,
})
