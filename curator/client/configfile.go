package client

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"go.yaml.in/yaml/v3"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var errNotSaved = errors.New("the config file does not trust the cluster's CA")

// configSaver writes what a client learns to the file from which its config came.
type configSaver struct {
	path string

	mu sync.Mutex
	// known is the config with the CAs that the file was last seen to have.
	known Config
}

func newConfigSaver(path string, cfg Config) *configSaver {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute // the program may change its directory
	}
	return &configSaver{path: path, known: cfg}
}

func (s *configSaver) saveEndpoints(endpoints []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The client works without this, and read-only files are common.
	_ = saveEndpoints(s.path, s.known.CA, endpoints)
}

// saveTrust succeeds for a read-only file that trusts the right CA already, as once its owner has replaced it.
func (s *configSaver) saveTrust(named *curatorv1.Trust) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	want, moves := Config{CA: named.GetCa(), NextCA: named.GetNextCa()}, false
	err := editConfig(s.path, func(cfg Config, mapping *yaml.Node) bool {
		moves = !cfg.trustsSame(want)
		// Another program may have moved the file further, and this one be talking to whoever has the old key.
		if cfg.CA == want.CA && cfg.NextCA == want.NextCA || moves && !cfg.trustsSame(s.known) {
			return false
		}
		setText(mapping, "ca", want.CA)
		setText(mapping, "next_ca", want.NextCA)
		return true
	})
	if err != nil && moves {
		return err
	}
	// A pipe's source is taken to have what it gave.
	if now, ok := s.reread(); ok {
		if !now.trustsSame(want) {
			return errNotSaved
		}
		s.known.CA, s.known.NextCA = now.CA, now.NextCA
		if named.GetNextCa() != "" && named.GetMove() != curatorv1.Move_MOVE_SAVED {
			return syncFile(s.path) // cp may have written it, or a client that was killed before its sync
		}
	}
	if !s.known.trustsSame(want) {
		return errNotSaved
	}
	return nil
}

// syncFile makes a file and its name survive a power loss. It passes over what this user or the file system cannot sync.
func syncFile(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	atomicfile.SyncParents(path) // any link on the way may be new too
	for _, name := range []string{target, filepath.Dir(target)} {
		err := atomicfile.SyncDir(name) // which works for a file too
		if err != nil && !errors.Is(err, os.ErrPermission) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return nil
}

// reloadTrust returns the CA that the file trusts, if that has changed and the file is still the same user's.
func (s *configSaver) reloadTrust() (ca identity.Fingerprint, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, ok := s.reread()
	if !ok || now.Key != s.known.Key || now.trustsSame(s.known) {
		return ca, false
	}
	s.known = now
	ca, err := identity.TrustedCA(now.CA, now.NextCA)
	return ca, err == nil
}

// reread leaves a pipe alone, which gives its content once and may then block.
func (s *configSaver) reread() (_ Config, ok bool) {
	if info, err := os.Stat(s.path); err != nil || !info.Mode().IsRegular() {
		return Config{}, false
	}
	now, err := LoadConfig(s.path)
	return now, err == nil
}

func (cfg Config) trustsSame(other Config) bool {
	ours, err := identity.TrustedCA(cfg.CA, cfg.NextCA)
	theirs, otherErr := identity.TrustedCA(other.CA, other.NextCA)
	return err == nil && otherErr == nil && ours == theirs
}

// saveEndpoints changes the endpoints in the file as it is now, unless it has become another cluster's.
func saveEndpoints(path, ca string, endpoints []string) error {
	return editConfig(path, func(cfg Config, mapping *yaml.Node) bool {
		if cfg.CA != ca || slices.Equal(cfg.Endpoints, endpoints) {
			return false
		}
		for pair := range slices.Chunk(mapping.Content, 2) {
			if key, list := pair[0], pair[1]; key.Value == "endpoints" && list.Kind == yaml.SequenceNode {
				setItems(list, endpoints)
			}
		}
		return true
	})
}

// editConfig lets edit change the file as it is now, and saves that if edit says so. It leaves a read-only file alone.
func editConfig(path string, edit func(cfg Config, mapping *yaml.Node) bool) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o200 == 0 {
		return err
	}
	unlock, err := lockFile(path)
	defer unlock()
	if err != nil {
		return err
	}
	before, err := readConfig(path)
	if err != nil {
		return err
	}
	cfg, document, err := parseConfig(before)
	if err != nil || !edit(cfg, document.Content[0]) {
		return err
	}
	after, err := encodeYAML(document)
	if err != nil {
		return err
	}
	if _, _, err := parseConfig(after); err != nil { // as when an alias has lost its anchor
		return err
	}
	return editFile(path, before, after)
}

// setText gives a key a value of several lines, or removes the key if that is empty.
func setText(mapping *yaml.Node, key, text string) {
	name, value := new(yaml.Node), new(yaml.Node)
	name.SetString(key)
	value.SetString(text)
	at := 0
	for at < len(mapping.Content) && mapping.Content[at].Value != key {
		at += 2
	}
	switch found := at < len(mapping.Content); {
	case found && text == "":
		mapping.Content = slices.Delete(mapping.Content, at, at+2)
	case found:
		mapping.Content[at+1] = value
	case text != "":
		mapping.Content = append(mapping.Content, name, value)
	}
}

// editFile replaces a file that still holds before, and keeps its mode and its owner.
func editFile(path string, before, after []byte) error {
	return atomicfile.WriteFunc(path, func(f *os.File) error {
		_, err := f.Write(after)
		if err := errors.Join(err, copyAccess(f, path), f.Sync()); err != nil {
			return err
		}
		// Editors and cp take no lock, so look again now that the slow part is over.
		now, err := readConfig(path)
		if err == nil && !bytes.Equal(now, before) {
			return errors.New("the file was changed meanwhile")
		}
		return err
	})
}

// setItems keeps the comments of the items that stay.
func setItems(list *yaml.Node, values []string) {
	old := list.Content
	list.Content = nil
	for _, value := range values {
		item := new(yaml.Node)
		item.SetString(value)
		if i := slices.IndexFunc(old, func(n *yaml.Node) bool { return n.Value == value }); i >= 0 {
			item = old[i]
		}
		list.Content = append(list.Content, item)
	}
}
