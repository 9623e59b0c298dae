package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

const (
	stateFile = "state.json"
	nodeFile  = "node.json"
)

// folder is a locked state folder. It is safe for concurrent use.
type folder struct {
	dir  string
	lock *flock.Flock

	mu      sync.Mutex
	current state
	unsaved bool // current is ahead of the disk
}

func openFolder(dir string) (*folder, error) {
	if err := makeDir(dir); err != nil {
		return nil, fmt.Errorf("cannot make the state folder: %w", err)
	}
	// The lock is on the folder itself, so that emptying it lets no second agent in.
	f := &folder{dir: dir, lock: flock.New(dir, flock.SetFlag(os.O_RDONLY)), current: state{Format: stateFormat}}
	if locked, err := f.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the state folder: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("%s is in use by another agent; stop that one, or give this one a folder of its own", dir)
	}
	if err := f.load(); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *folder) load() error {
	path := f.path(stateFile)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		// An empty folder was made for the agent. One with other things in it keeps its mode.
		if entries, err := os.ReadDir(f.dir); err == nil && len(entries) == 0 {
			_ = os.Chmod(f.dir, 0o700) // if it is someone else's, the files are still private
		}
		return nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	f.current, err = parseState(path, data)
	// A killed agent may have left the file renamed but not yet durable. That matters if a key is still to be offered.
	f.unsaved = f.current.NodeID == "" || f.current.NextKey != ""
	return err
}

func (f *folder) close() { _ = f.lock.Unlock() }

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) state() state {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// update changes the state, and returns nil only if all of it is on disk. After a failure the change stays in
// memory, and every later update tries again. change must replace slices, not write into them.
func (f *folder) update(change func(*state)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.encode()
	change(&f.current)
	f.unsaved = f.unsaved || !bytes.Equal(before, f.encode())
	return f.saveLocked()
}

// save makes up for an update that failed.
func (f *folder) save() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.saveLocked()
}

func (f *folder) saveLocked() error {
	if !f.unsaved {
		return nil
	}
	// A clean-up hook may have removed the folder. Without it, the next start would enrol the machine again.
	err := makeDir(f.dir)
	if err == nil {
		err = replaceFile(f.path(stateFile), f.encode(), durable)
	}
	if err != nil {
		return fmt.Errorf("cannot save the agent's state: %w", err)
	}
	f.unsaved = false
	return nil
}

func (f *folder) encode() []byte {
	data, _ := json.MarshalIndent(f.current, "", "  ") // plain data cannot fail
	return append(data, '\n')
}

// durability says whether a write must survive a power loss.
type durability bool

const (
	durable  durability = true
	volatile durability = false
)

// tempName is fixed, unlike a library's, so that crashes leave at most one stray copy of a key, in a known place.
func tempName(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")
}

// replaceFile puts a private file in place atomically. Each path has one writer.
func replaceFile(path string, data []byte, d durability) error {
	temp := tempName(path)
	_ = os.Remove(temp) // or the next line says why not
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil && d == durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	if d == durable {
		return syncDir(filepath.Dir(path))
	}
	return nil
}

// makeDir makes dir and its parents so that they survive a power loss.
func makeDir(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file, not a folder", dir)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
