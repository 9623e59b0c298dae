package wireguard

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
)

// CheckFile refuses to overwrite someone's own configuration, which may hold the only copy of a key. It makes the
// folder of a file that does not exist yet.
func CheckFile(path string) error {
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = atomicfile.MkdirAll(filepath.Dir(path))
	case err == nil && len(text) > 0 && !bytes.HasPrefix(text, []byte(Header)):
		err = fmt.Errorf("%s was not written by curator-agent, which would overwrite it; move it away, or name another file", path)
	}
	if err != nil {
		return fmt.Errorf("WireGuard config: %w", err)
	}
	return nil
}

// WriteFile makes the file hold text, and reports whether that was a change. The file survives a power loss, so
// that the tunnels can come up at boot while the cluster is away.
func WriteFile(path string, text []byte) (changed bool, err error) {
	if old, _ := os.ReadFile(path); bytes.Equal(old, text) {
		return false, nil
	}
	return true, atomicfile.Write(path, text, atomicfile.SoleWriter)
}

// RemoveFiles removes the files that hold the private key, but none that has been put to another use since.
func RemoveFiles(files []string, privateKey string) error {
	for _, file := range files {
		for _, path := range []string{atomicfile.TempPath(file), file} {
			text, err := os.ReadFile(path)
			if err == nil && bytes.Contains(text, []byte(privateKey)) {
				err = errors.Join(os.Remove(path), atomicfile.SyncDir(filepath.Dir(path)))
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}
