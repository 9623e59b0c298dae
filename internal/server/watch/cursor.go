package watch

import (
	"encoding/binary"

	"github.com/nodecurator/nodecurator/internal/fault"
)

// cursor is a position that means the same on every member. Revisions start over or go back at a restore, which
// the epoch tells.
type cursor struct {
	epoch    uint64
	revision int64
	// scope is a hash of what the stream watched. A position in one selection says nothing about another.
	scope uint32
}

const cursorBytes = 20

func (c cursor) encode() []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, cursorBytes), c.epoch)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, uint64(c.revision)), c.scope)
}

// parseCursor returns nil for an empty one.
func parseCursor(b []byte) (*cursor, error) {
	if len(b) == 0 {
		return nil, nil
	}
	if len(b) != cursorBytes {
		return nil, fault.Field("cursor", "this is not a cursor; pass one from a WatchEvent unchanged, or none")
	}
	return &cursor{
		epoch:    binary.BigEndian.Uint64(b),
		revision: int64(binary.BigEndian.Uint64(b[8:])),
		scope:    binary.BigEndian.Uint32(b[16:]),
	}, nil
}

// canResume reports whether the log holds all that has happened in a scope since c. The hub must be locked.
func (h *Hub) canResume(c *cursor, scope uint32) bool {
	return c != nil && c.epoch == h.epoch && c.scope == scope && c.revision > 0 && c.revision >= h.horizon && c.revision <= h.revision
}
