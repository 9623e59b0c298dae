package disk

import (
	"bytes"
	"maps"
)

const pageSize = 4096

type page [pageSize]byte

// hole is never written.
var hole page

// inode is a file or a folder, both as programs see it and as it is stored.
type inode struct {
	number uint64
	mode   uint32
	parent *inode
	// target is that of a symbolic link.
	target string

	size, storedSize int64
	// dirty overlays stored. A page that is nil or absent reads as zeros.
	dirty, stored map[int64]*page

	entries, storedEntries map[string]*inode
}

func newInode(number uint64, mode uint32) *inode {
	return &inode{
		number: number, mode: mode, dirty: map[int64]*page{}, stored: map[int64]*page{},
		entries: map[string]*inode{}, storedEntries: map[string]*inode{},
	}
}

func (n *inode) page(index int64) *page {
	p, isDirty := n.dirty[index]
	if !isDirty {
		p = n.stored[index]
	}
	if p == nil {
		return &hole
	}
	return p
}

func (n *inode) dirtyPage(index int64) *page {
	if n.dirty[index] == nil {
		n.dirty[index] = new(*n.page(index))
	}
	return n.dirty[index]
}

func (n *inode) read(into []byte, offset int64) []byte {
	into = into[:max(0, min(int64(len(into)), n.size-offset))]
	for rest := into; len(rest) > 0; {
		copied := copy(rest, n.page(offset / pageSize)[offset%pageSize:])
		rest, offset = rest[copied:], offset+int64(copied)
	}
	return into
}

func (n *inode) write(data []byte, offset int64) {
	for len(data) > 0 {
		index, within := offset/pageSize, offset%pageSize
		part := data[:min(int64(len(data)), pageSize-within)]
		// Zeros in a hole take no memory.
		if n.page(index) != &hole || !bytes.Equal(part, hole[:len(part)]) {
			copy(n.dirtyPage(index)[within:], part)
		}
		data, offset = data[len(part):], offset+int64(len(part))
	}
	n.size = max(n.size, offset)
}

// resize zeroes what it cuts off, so that the file can grow again.
func (n *inode) resize(size int64) {
	if size < n.size {
		for _, pages := range []map[int64]*page{n.dirty, n.stored} {
			for index := range pages {
				if index*pageSize >= size {
					n.dirty[index] = nil
				}
			}
		}
		if size%pageSize != 0 {
			clear(n.dirtyPage(size / pageSize)[size%pageSize:])
		}
	}
	n.size = size
}

// writeBack stores each unsynced change for which chosen returns true, and forgets the others. A change is a page, a
// size, or all of a folder's entries. It returns how many it forgot.
func (n *inode) writeBack(chosen func() bool) (dropped int) {
	stores := func() bool {
		if chosen() {
			return true
		}
		dropped++
		return false
	}
	if !maps.Equal(n.entries, n.storedEntries) && stores() {
		n.storedEntries = maps.Clone(n.entries)
	}
	clear(n.entries)
	maps.Copy(n.entries, n.storedEntries)

	if n.size != n.storedSize && stores() {
		n.storedSize = n.size
	}
	for index, p := range n.dirty {
		if stores() {
			n.stored[index] = p
		}
	}
	clear(n.dirty)
	n.size = n.storedSize
	return dropped
}

func (n *inode) storeName() {
	for name, child := range n.parent.entries {
		if child == n {
			maps.DeleteFunc(n.parent.storedEntries, func(_ string, stored *inode) bool { return stored == n })
			n.parent.storedEntries[name] = n
		}
	}
}

func always() bool { return true }

// losePower is writeBack for a whole tree.
func (n *inode) losePower(survives func() bool) (dropped int) {
	longest := max(n.size, n.storedSize)
	dropped = n.writeBack(survives)
	// Pages may have survived beyond the size that did.
	n.size = longest
	n.resize(n.storedSize)
	n.writeBack(always)
	for _, child := range n.entries {
		dropped += child.losePower(survives)
	}
	return dropped
}
