package client

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/datadir"
)

// FindConfig returns the path of the config file to use. That is explicit if it is not empty, or else
// $CURATOR_CONFIG if that is not, whether or not the file exists. Otherwise it is the first that exists of
// curator/config.yaml in [os.UserConfigDir], admin.yaml in $CURATOR_DATA_DIR or else in curatord's default
// folder, ~/.local/share/curator, and /var/lib/curator/admin.yaml.
func FindConfig(explicit string) (path string, err error) {
	if path := cmp.Or(explicit, os.Getenv("CURATOR_CONFIG")); path != "" {
		return path, nil
	}
	var places []string
	if dir, err := os.UserConfigDir(); err == nil {
		places = append(places, filepath.Join(dir, "curator", "config.yaml"))
	}
	for _, dir := range []string{cmp.Or(os.Getenv("CURATOR_DATA_DIR"), datadir.Default()), datadir.System} {
		places = append(places, filepath.Join(dir, "admin.yaml"))
	}
	return firstOf(slices.Compact(places))
}

func firstOf(places []string) (string, error) {
	for i, place := range places {
		// A broken link counts, so that it is reported rather than passed over for another cluster's file.
		_, err := os.Lstat(place)
		if err == nil {
			return place, nil
		}
		if errors.Is(err, fs.ErrPermission) {
			places[i] += " (permission denied)"
		}
	}
	return "", fmt.Errorf("found no config file at %s; start curatord, which writes admin.yaml in its data folder, "+
		"or name a file with --config or CURATOR_CONFIG", strings.Join(places, ", "))
}
