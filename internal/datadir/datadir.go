// Package datadir says where curatord keeps its data, which is also where clients look for its admin.yaml.
package datadir

import (
	"os"
	"path/filepath"
)

// System is the folder of the packaged service.
const System = "/var/lib/curator"

// Default returns curator in $XDG_DATA_HOME or in ~/.local/share, or [System] for an account with no home.
func Default() string {
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "curator")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "share", "curator")
	}
	return System
}
