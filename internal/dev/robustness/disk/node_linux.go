package disk

import (
	"context"
	"maps"
	"math"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node answers the kernel's requests for an inode, during one mount. The kernel itself checks that a name is free or
// taken and of the right kind, and keeps the locks.
type node struct {
	fs.Inode
	disk  *Disk
	inode *inode
}

// go-fuse passes over a method with the wrong signature, and reports success for some of those.
var _ interface {
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeStatfser
	fs.NodeLookuper
	fs.NodeReaddirer
	fs.NodeMkdirer
	fs.NodeCreater
	fs.NodeSymlinker
	fs.NodeReadlinker
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeRenamer
	fs.NodeOpener
	fs.NodeReader
	fs.NodeWriter
	fs.NodeAllocater
	fs.NodeCopyFileRanger
	fs.NodeFsyncer
	fs.NodeFlusher
} = (*node)(nil)

const permissions = 0o7777

func (n *node) lock() (unlock func()) {
	n.disk.mu.Lock()
	return n.disk.mu.Unlock
}

func (n *inode) describe(out *fuse.Attr) {
	out.Ino, out.Mode, out.Size, out.Nlink = n.number, n.mode, uint64(n.size), 1
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	n.inode.describe(&out.Attr)
	return 0
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	defer n.lock()()
	if size, ok := in.GetSize(); ok {
		n.inode.resize(int64(size))
	}
	if mode, ok := in.GetMode(); ok {
		n.inode.mode = n.inode.mode&^permissions | mode&permissions
	}
	n.inode.describe(&out.Attr)
	return 0
}

// Statfs reports a disk with room to spare.
func (*node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	const blocks = 64 << 30 / pageSize
	*out = fuse.StatfsOut{Bsize: pageSize, Frsize: pageSize, Blocks: blocks, Bfree: blocks, Bavail: blocks, NameLen: 255}
	return 0
}

func (n *node) present(ctx context.Context, child *inode, out *fuse.EntryOut) *fs.Inode {
	child.describe(&out.Attr)
	return n.NewInode(ctx, &node{disk: n.disk, inode: child}, fs.StableAttr{Mode: child.mode & syscall.S_IFMT, Ino: child.number})
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	defer n.lock()()
	child := n.inode.entries[name]
	if child == nil {
		return nil, syscall.ENOENT
	}
	return n.present(ctx, child, out), 0
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	defer n.lock()()
	var list []fuse.DirEntry
	for _, name := range slices.Sorted(maps.Keys(n.inode.entries)) {
		child := n.inode.entries[name]
		list = append(list, fuse.DirEntry{Name: name, Mode: child.mode, Ino: child.number})
	}
	return fs.NewListDirStream(list), 0
}

func (n *node) add(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) *fs.Inode {
	defer n.lock()()
	child := n.disk.newInode(mode)
	child.parent, n.inode.entries[name] = n.inode, child
	return n.present(ctx, child, out)
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFDIR|mode&permissions, out), 0
}

func (n *node) Create(ctx context.Context, name string, _, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFREG|mode&permissions, out), nil, fuse.FOPEN_KEEP_CACHE, 0
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	link := n.add(ctx, name, syscall.S_IFLNK|0o777, out)
	defer n.lock()()
	n.inode.entries[name].target = target
	return link, 0
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	defer n.lock()()
	return []byte(n.inode.target), 0
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	defer n.lock()()
	return n.inode.remove(name)
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno { return n.Unlink(ctx, name) }

func (n *inode) remove(name string) syscall.Errno {
	if child := n.entries[name]; child != nil && len(child.entries) > 0 {
		return syscall.ENOTEMPTY
	}
	delete(n.entries, name)
	return 0
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	defer n.lock()()
	switch {
	case newParent.(*node).inode != n.inode:
		return syscall.EXDEV
	case flags != 0:
		return syscall.EINVAL
	}
	if errno := n.inode.remove(newName); errno != 0 {
		return errno
	}
	n.inode.entries[newName] = n.inode.entries[name]
	delete(n.inode.entries, name)
	return 0
}

// Open leaves the page cache on, which a shared mapping needs.
func (*node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_KEEP_CACHE, 0
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	defer n.lock()()
	return fuse.ReadResultData(n.inode.read(into, offset)), 0
}

func (n *node) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	defer n.lock()()
	n.inode.write(data, offset)
	return uint32(len(data)), 0
}

// CopyFileRange spares thousands of requests when etcd copies a log that it repairs.
func (n *node) CopyFileRange(_ context.Context, _ fs.FileHandle, from uint64, target *fs.Inode, _ fs.FileHandle, to, size, _ uint64) (copied uint32, _ syscall.Errno) {
	defer n.lock()()
	var buffer page
	for left := min(size, math.MaxInt32); left > 0; {
		data := n.inode.read(buffer[:min(left, pageSize)], int64(from)+int64(copied))
		if len(data) == 0 {
			break
		}
		target.Operations().(*node).inode.write(data, int64(to)+int64(copied))
		copied, left = copied+uint32(len(data)), left-uint64(len(data))
	}
	return copied, 0
}

func (n *node) Allocate(_ context.Context, _ fs.FileHandle, offset, size uint64, mode uint32) syscall.Errno {
	defer n.lock()()
	if mode != 0 {
		return syscall.EOPNOTSUPP
	}
	n.inode.resize(max(n.inode.size, int64(offset+size)))
	return 0
}

// Fsync serves folders too.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	return n.disk.sync(n.inode)
}

// Flush tells the kernel to stop asking at each close, which stores nothing.
func (*node) Flush(context.Context, fs.FileHandle) syscall.Errno { return syscall.ENOSYS }
