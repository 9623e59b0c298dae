package atomicfile_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
)

func TestAWriteSurvivesPowerLoss(t *testing.T) {
	for name, makeFolder := range map[string]func(dir string) error{
		"in a folder of its own": atomicfile.MkdirAll,
		"in one that was never synced": func(dir string) error {
			err := os.MkdirAll(dir, 0o700)
			atomicfile.SyncParents(dir)
			return err
		},
		"behind a link from another disk": func(dir string) error {
			link := filepath.Join(t.TempDir(), "link")
			err := errors.Join(os.MkdirAll(dir, 0o700), os.Symlink(dir, link))
			atomicfile.SyncParents(link)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			d, err := disk.Mount(root, disk.Strict)
			if err != nil {
				t.Skip(err)
			}
			path := filepath.Join(root, "var", "lib", "file")
			written := errors.Join(makeFolder(filepath.Dir(path)), atomicfile.Write(path, []byte("new")))
			_, cycled := d.PowerCycle(func() bool { return false })
			got, read := os.ReadFile(path)
			if err := errors.Join(written, cycled, read, d.Unmount()); err != nil || string(got) != "new" {
				t.Errorf("the file holds %q (%v), want what was written", got, err)
			}
		})
	}
}
