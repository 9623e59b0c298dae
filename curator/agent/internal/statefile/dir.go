package statefile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
)

// Name is that of the file in the state folder.
const Name = "state.json"

// Dir is a locked state folder. It is safe for concurrent use.
type Dir struct {
	dir  string
	lock *flock.Flock

	mu             sync.Mutex
	current        State
	unsaved        bool // current is ahead of the state file
	savedVersions  Versions
	savedFormerCAs [][]byte
}

// Open makes the folder if it is missing, locks it and reads its state.
func Open(dir string) (*Dir, error) {
	if err := atomicfile.MkdirAll(dir); err != nil {
		return nil, fmt.Errorf("cannot make the state folder: %w", err)
	}
	// The lock is on the folder itself, so that emptying it lets no second agent in.
	d := &Dir{dir: dir, lock: flock.New(dir, flock.SetFlag(os.O_RDONLY)), current: State{Format: stateFormat}}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the state folder: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("%s is in use by another agent; stop that one, or give this one a folder of its own", dir)
	}
	if err := cmp.Or(d.load(), d.loadVersions(), d.loadFormerCAs()); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Dir) load() error {
	path := d.Path(Name)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		// An empty folder was made for the agent. One with other things in it keeps its mode.
		if entries, err := os.ReadDir(d.dir); err == nil && len(entries) == 0 {
			_ = os.Chmod(d.dir, 0o700) // if it is someone else's, the files are still private
		}
		// Whoever made the folder may not have synced it, and the key is about to go there.
		atomicfile.SyncParents(d.dir)
		return nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	d.current, err = parseState(path, data)
	// A killed agent may have left the file renamed but not yet durable. That matters if a key is still to be offered.
	d.unsaved = d.current.NodeID == "" || d.current.NextKey != ""
	return err
}

// Close unlocks the folder.
func (d *Dir) Close() { _ = d.lock.Unlock() }

// Move lets go of the folder for as long as unmount runs, and then saves the state in whatever has its path. It returns
// unmount's error. If the folder cannot be made again, the state lives on in memory.
func (d *Dir) Move(unmount func() error) error {
	d.Close()
	err := unmount()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsaved, d.savedVersions, d.savedFormerCAs = true, Versions{}, nil
	_ = d.saveLocked()
	_, _ = d.lock.TryLock()
	return err
}

// Path returns that of a file in the folder.
func (d *Dir) Path(name string) string { return filepath.Join(d.dir, name) }

// State returns the current state, saved or not.
func (d *Dir) State() State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.current
}

// Update changes the state, and returns nil only if all of it is on disk. After a failure the change stays in
// memory, and every later update tries again. change must replace slices, not write into them.
func (d *Dir) Update(change func(*State)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.encode()
	change(&d.current)
	d.unsaved = d.unsaved || !bytes.Equal(before, d.encode())
	return d.saveLocked()
}

// Save makes up for an update that failed.
func (d *Dir) Save() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.saveLocked()
}

func (d *Dir) saveLocked() error {
	if err := d.saveFormerCAs(); err != nil {
		return err
	}
	if !d.unsaved {
		return d.saveVersions()
	}
	// A clean-up hook may have removed the folder. Without it, the next start would enrol the machine again.
	err := atomicfile.MkdirAll(d.dir)
	if err == nil {
		err = atomicfile.Write(d.Path(Name), d.encode(), atomicfile.SoleWriter)
	}
	if err != nil {
		return fmt.Errorf("cannot save the agent's state: %w", err)
	}
	d.unsaved = false
	return d.saveVersions()
}

func (d *Dir) encode() []byte {
	data, _ := json.MarshalIndent(d.current, "", "  ") // plain data cannot fail
	return append(data, '\n')
}

// DropKeys saves the state without its keys. If the disk has no room for a second file, it writes over the first, which
// needs none. A crash can then leave that damaged, but there is nothing left in it to lose.
func (d *Dir) DropKeys() error {
	err := d.Update(func(st *State) { *st = st.WithoutKeys() })
	if err == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if overwrite(d.Path(Name), d.encode()) != nil {
		return err
	}
	d.unsaved = false
	return d.saveVersions()
}

func overwrite(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Truncate(int64(len(data))), file.Sync(), file.Close())
}
