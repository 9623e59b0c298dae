package disk

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// ErrUnavailable says that this machine or this user cannot mount a FUSE file system.
var ErrUnavailable = errors.New("cannot mount a FUSE file system")

// unmountPatience is how long programs may take to close their files.
const unmountPatience = time.Minute

// Rules says what a sync stores.
type Rules int

const (
	// Strict stores a name only when its folder is synced.
	Strict Rules = iota
	// FileSyncStoresName also stores a file's own name when the file is synced. etcd relies on that.
	FileSyncStoresName
)

// Disk is a mounted file system, which this process serves. Its methods are for one goroutine.
type Disk struct {
	dir    string
	rules  Rules
	server *fuse.Server

	mu     sync.Mutex
	root   *inode
	inodes uint64
	// stall is nil while syncs work.
	stall *stall
}

type stall struct {
	// syncsLeft is how many more succeed.
	syncsLeft int
	// reached is closed when the first sync hangs, and off when the power goes.
	reached, off chan struct{}
	reach, cut   func()
}

// Mount mounts an empty disk on a folder.
func Mount(dir string, rules Rules) (*Disk, error) {
	d := &Disk{dir: dir, rules: rules}
	d.root = d.newInode(syscall.S_IFDIR | 0o700)
	if err := d.mount(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return d, nil
}

func (d *Disk) newInode(mode uint32) *inode {
	d.inodes++
	return newInode(d.inodes, mode)
}

func (d *Disk) mount() (err error) {
	// Other users need fusermount. Root can keep a new program from inheriting the files that a mount opens.
	root := syscall.Geteuid() == 0
	if root {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	// Every change passes through the kernel, so its caches stay right until the unmount empties them.
	forEver := 24 * time.Hour
	d.server, err = fs.Mount(d.dir, &node{disk: d, inode: d.root}, &fs.Options{
		MountOptions: fuse.MountOptions{Name: "curator-test", DirectMountStrict: root, DisableXAttrs: true, ExplicitDataCacheControl: true},
		EntryTimeout: &forEver, AttrTimeout: &forEver,
		UID: uint32(syscall.Geteuid()), GID: uint32(syscall.Getegid()),
	})
	return err
}

// Stall lets so many more syncs succeed, and has the later ones hang until [Disk.Cut]. Programs run on meanwhile, so one
// that does not wait for its sync has time to show it. The channel is closed when the first sync hangs.
func (d *Disk) Stall(after int) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stall == nil {
		s := &stall{syncsLeft: after, reached: make(chan struct{}), off: make(chan struct{})}
		s.reach, s.cut = sync.OnceFunc(func() { close(s.reached) }), sync.OnceFunc(func() { close(s.off) })
		d.stall = s
	}
	d.stall.syncsLeft = min(d.stall.syncsLeft, after)
	return d.stall.reached
}

// Cut turns the power off: nothing more is stored, and every sync fails. Send SIGKILL to the disk's users first, so that
// they never see that. They cannot exit while a sync hangs.
func (d *Disk) Cut() {
	d.Stall(0)
	d.stall.cut()
}

func (d *Disk) sync(n *inode) syscall.Errno {
	d.mu.Lock()
	s := d.stall
	if s != nil && s.syncsLeft == 0 {
		d.mu.Unlock()
		s.reach()
		<-s.off
		return syscall.EIO
	}
	defer d.mu.Unlock()
	if s != nil {
		s.syncsLeft--
	}
	n.writeBack(always)
	if d.rules == FileSyncStoresName && n.mode&syscall.S_IFMT == syscall.S_IFREG {
		n.storeName()
	}
	return 0
}

// PowerCycle waits until no file is open, and mounts the disk again with what was stored. The kernel may write back
// without being asked, so survives decides for each unsynced page, size and folder. It returns how many were dropped.
func (d *Disk) PowerCycle(survives func() bool) (dropped int, err error) {
	if err := d.Unmount(); err != nil {
		return 0, err
	}
	d.mu.Lock()
	dropped, d.stall = d.root.losePower(survives), nil
	d.mu.Unlock()
	return dropped, d.mount()
}

// Unmount cuts the power, and waits until no file is open. It may be called again.
func (d *Disk) Unmount() error {
	d.Cut()
	for start := time.Now(); d.server != nil; time.Sleep(time.Millisecond) {
		if err := d.unmount(); err == nil {
			d.server = nil
		} else if time.Since(start) > unmountPatience {
			return fmt.Errorf("%s is still in use: %w", d.dir, err)
		}
	}
	return nil
}

func (d *Disk) unmount() error {
	if syscall.Geteuid() != 0 {
		return d.server.Unmount()
	}
	// The server would also wait for the end of every mount namespace that another program has made since the mount.
	return syscall.Unmount(d.dir, 0)
}
