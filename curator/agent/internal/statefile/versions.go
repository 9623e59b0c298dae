package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
)

const versionsName = "versions.json"

// Versions is how far the agent has seen its node go. It changes with every label, so it has a file apart from the
// keys. That is written second: a version must never go down on disk before the reason is there.
type Versions struct {
	// Version is the node's as last seen, and VersionWithoutRequest the last that had no decommission.
	Version               uint64 `json:"version"`
	VersionWithoutRequest uint64 `json:"version_without_request"`
	// RequestVersion and Holds are the node's as last seen. Holds has their names, with spaces between them.
	RequestVersion uint64 `json:"request_version,omitempty"`
	Holds          string `json:"holds,omitempty"`
}

func (d *Dir) loadVersions() error {
	path := d.Path(versionsName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &d.savedVersions); err != nil {
		return fmt.Errorf("%s is damaged: %w. Check that no unwanted decommission of this node is pending, and then remove the file", path, err)
	}
	if d.current.NodeID != "" { // or it is left from another node
		d.current.Versions = d.savedVersions
	}
	return nil
}

func (d *Dir) saveVersions() (err error) {
	switch versions := d.current.Versions; versions {
	case d.savedVersions:
	case Versions{}:
		err = os.RemoveAll(d.Path(versionsName))
	default:
		data, _ := json.Marshal(versions) // plain data cannot fail
		err = atomicfile.Write(d.Path(versionsName), append(data, '\n'), atomicfile.SoleWriter)
	}
	if err != nil {
		return fmt.Errorf("cannot save the node's version: %w", err)
	}
	d.savedVersions = d.current.Versions
	return nil
}
