package embedded

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	bolt "go.etcd.io/bbolt"
)

// bbolt's own check cannot be used on a file that may be damaged. It panics in a goroutine where nothing can catch
// that, follows a cycle of pages for ever, and counts to whatever length a page claims. These describe its file format.
const (
	pageHeaderBytes, elementBytes, bucketHeaderBytes = 16, 16, 16

	branchPage, leafPage = 1, 2
	bucketElement        = 1
	metaPages            = 2
)

// pageChecker finds every page that would make bbolt panic or spin.
type pageChecker struct {
	file     io.ReaderAt
	pageSize uint64
	// seen has a place for each page of the database.
	seen []bool
}

// checkPages checks all that can be reached from the root of tx. file is the database's.
func checkPages(file io.ReaderAt, tx *bolt.Tx) error {
	size := int64(tx.DB().Info().PageSize)
	c := pageChecker{file: file, pageSize: uint64(size), seen: make([]bool, tx.Size()/size)} //nolint:gosec // a size is positive
	return c.checkTree(uint64(tx.Cursor().Bucket().Root()), nil, nil)
}

func badPage(id uint64) error { return fmt.Errorf("its page %d is garbled", id) }

// checkTree checks a page and all below it. Their keys must be from low up to before high, if there is one.
func (c *pageChecker) checkTree(id uint64, low, high []byte) error {
	pages := uint64(len(c.seen))
	if id < metaPages || id >= pages {
		return fmt.Errorf("it refers to page %d, but has %d", id, pages)
	}
	page, err := c.read(id, 1)
	if err != nil {
		return err
	}
	length := 1 + uint64(binary.NativeEndian.Uint32(page[12:]))
	if binary.NativeEndian.Uint64(page) != id || id+length > pages {
		return badPage(id)
	}
	for i := id; i < id+length; i++ {
		if c.seen[i] {
			return fmt.Errorf("its page %d is used twice", i)
		}
		c.seen[i] = true
	}
	if length > 1 {
		if page, err = c.read(id, length); err != nil {
			return err
		}
	}
	return c.checkElements(id, page, low, high)
}

func (c *pageChecker) read(id, length uint64) ([]byte, error) {
	page := make([]byte, length*c.pageSize)
	_, err := c.file.ReadAt(page, int64(id*c.pageSize)) //nolint:gosec // it is inside the file
	return page, err
}

// checkElements checks what a page holds. id is only for errors, since a small bucket's page is inside another.
func (c *pageChecker) checkElements(id uint64, page, low, high []byte) error {
	elements, ok := parsePage(page)
	if !ok {
		return badPage(id)
	}
	for i, e := range elements {
		next := high
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		var err error
		switch {
		case bytes.Compare(e.key, low) < 0 || next != nil && bytes.Compare(e.key, next) >= 0:
			err = fmt.Errorf("the keys on its page %d are out of order", id)
		case e.branch:
			err = c.checkTree(e.child, e.key, next)
		case e.bucket:
			err = c.checkBucket(id, e.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkBucket checks the value that stands for a bucket on the page id.
func (c *pageChecker) checkBucket(id uint64, value []byte) error {
	if len(value) < bucketHeaderBytes {
		return badPage(id)
	}
	if root := binary.NativeEndian.Uint64(value); root != 0 {
		return c.checkTree(root, nil, nil)
	}
	return c.checkElements(id, value[bucketHeaderBytes:], nil, nil)
}

// element is a key with the page below it, in a branch, or with its value.
type element struct {
	key, value     []byte
	child          uint64
	branch, bucket bool
}

// parsePage reports whether page is a branch or a leaf, with all its keys and values inside it.
func parsePage(page []byte) (elements []element, ok bool) {
	order := binary.NativeEndian
	if len(page) < pageHeaderBytes {
		return nil, false
	}
	kind, count := order.Uint16(page[8:]), int(order.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || count == 0) || pageHeaderBytes+count*elementBytes > len(page) {
		return nil, false
	}
	for i := range count {
		// An element's position counts from the element itself.
		rest := page[pageHeaderBytes+i*elementBytes:]
		field := func(n int) uint64 { return uint64(order.Uint32(rest[4*n:])) }
		e, position, keyBytes, valueBytes := element{bucket: field(0)&bucketElement != 0}, field(1), field(2), field(3)
		if kind == branchPage {
			e, position, keyBytes, valueBytes = element{branch: true, child: order.Uint64(rest[8:])}, field(0), field(1), 0
		}
		if keyBytes == 0 || position+keyBytes+valueBytes > uint64(len(rest)) {
			return nil, false
		}
		e.key, e.value = rest[position:][:keyBytes], rest[position+keyBytes:][:valueBytes]
		elements = append(elements, e)
	}
	return elements, true
}
