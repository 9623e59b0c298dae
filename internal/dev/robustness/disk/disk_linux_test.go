package disk_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mount(t *testing.T, rules disk.Rules) (d *disk.Disk, dir string) {
	dir = t.TempDir()
	d, err := disk.Mount(dir, rules)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { check(t, d.Unmount()) })
	return d, dir
}

func never() bool { return false }

func powerCycle(t *testing.T, d *disk.Disk, survives func() bool) (dropped int) {
	t.Helper()
	dropped, err := d.PowerCycle(survives)
	check(t, err)
	return dropped
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	// The child changes folder after its exec, since this process cannot serve it during the fork.
	if out, err := exec.Command("sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// files has the content of each file by its path.
type files map[string]string

func filesIn(t *testing.T, dir string) files {
	found := files{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		found[path] = string(content)
		return err
	}))
	return found
}

func TestWhatSurvives(t *testing.T) {
	for name, c := range map[string]struct {
		// The script starts with a stored file a that says old. "sync PATH" calls fsync on that file or folder alone.
		script string
		want   files
	}{
		"an unsynced write":               {"printf new >a", files{"a": "old"}},
		"a synced write":                  {"printf new >a; sync a", files{"a": "new"}},
		"a write after the sync":          {"printf 1 >>a; sync -d a; printf 2 >>a", files{"a": "old1"}},
		"a sync of the folder only":       {"printf new >a; sync .", files{"a": "old"}},
		"an unsynced truncation":          {"truncate -s 1 a", files{"a": "old"}},
		"a file that shrinks and grows":   {"truncate -s 1 a; truncate -s 3 a; sync a", files{"a": "o\x00\x00"}},
		"a synced file with no entry":     {"printf new >b; sync b", files{"a": "old"}},
		"an entry with no content":        {"printf new >b; sync .", files{"a": "old", "b": ""}},
		"an unsynced rename":              {"printf new >b; sync b .; mv b a; sync a", files{"a": "old", "b": "new"}},
		"a synced rename":                 {"printf new >b; sync b; mv b a; sync .", files{"a": "new"}},
		"a rename of an unsynced file":    {"printf new >b; mv b a; sync .", files{"a": ""}},
		"a copy":                          {"truncate -s 9000 a; cp --sparse=never a b; cat a >>b; sync b .", files{"a": "old", "b": strings.Repeat("old"+strings.Repeat("\x00", 8997), 2)}},
		"an unsynced removal":             {"rm a", files{"a": "old"}},
		"a synced removal":                {"rm a; sync .", files{}},
		"a folder with no entry":          {"mkdir d; printf new >d/b; sync d/b d", files{"a": "old"}},
		"a folder with an entry":          {"mkdir d; printf new >d/b; sync d/b d .", files{"a": "old", "d/b": "new"}},
		"a synced rename of a folder":     {"mkdir d; printf new >d/b; sync d/b d .; mv d e; sync .", files{"a": "old", "e/b": "new"}},
		"a folder with files is not lost": {"mkdir d; : >d/b; rmdir d || sync d .", files{"a": "old", "d/b": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			d, dir := mount(t, disk.Strict)
			shell(t, dir, "printf old >a; sync a .; "+c.script)
			powerCycle(t, d, never)
			if diff := cmp.Diff(c.want, filesIn(t, dir)); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func TestAFileSyncCanStoreItsName(t *testing.T) {
	d, dir := mount(t, disk.FileSyncStoresName)
	shell(t, dir, "printf 1 >a; sync a; mv a b; sync b; printf 2 >c; sync c; mv c unsynced; mkdir d; : >d/e; sync d/e d")
	powerCycle(t, d, never)
	if diff := cmp.Diff(files{"b": "1", "c": "2"}, filesIn(t, dir)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestSomePagesSurvive(t *testing.T) {
	d, dir := mount(t, disk.Strict)
	shell(t, dir, "truncate -s 16K a; sync a .")
	file, err := os.OpenFile(filepath.Join(dir, "a"), os.O_WRONLY, 0)
	check(t, err)
	_, err = file.WriteString(strings.Repeat("x", 16<<10))
	check(t, errors.Join(err, file.Close()))
	survived := false
	dropped := powerCycle(t, d, func() bool { survived = !survived; return survived })
	if kept := strings.Count(filesIn(t, dir)["a"], "x"); dropped != 2 || kept != 8<<10 {
		t.Errorf("%d pages were dropped and %d bytes kept, want half of each", dropped, kept)
	}
}

func TestStall(t *testing.T) {
	d, dir := mount(t, disk.Strict)
	shell(t, dir, ": >a; sync .")
	file, err := os.OpenFile(filepath.Join(dir, "a"), os.O_WRONLY, 0)
	check(t, err)
	reached, ended := d.Stall(2), make(chan error)
	go func() {
		var err error
		for i := 0; i < 10 && err == nil; i++ {
			if _, err = file.WriteString("x"); err == nil {
				err = file.Sync()
			}
		}
		ended <- errors.Join(err, file.Close())
	}()
	select {
	case <-reached:
	case err := <-ended:
		t.Fatalf("no sync hung, and the writer ended with %v", err)
	}
	d.Cut()
	if err := <-ended; !errors.Is(err, syscall.EIO) {
		t.Errorf("the sync ended with %v, want EIO", err)
	}
	powerCycle(t, d, never)
	shell(t, dir, "test $(cat a) = xx; sync a")
}

// bbolt writes with pwrite, and reads through a shared mapping that is larger than the file.
func TestMappings(t *testing.T) {
	d, dir := mount(t, disk.Strict)
	shell(t, dir, "printf old >a; sync a .")
	withMapping := func(use func(file *os.File, mapped []byte)) {
		file, err := os.OpenFile(filepath.Join(dir, "a"), os.O_RDWR, 0)
		check(t, err)
		mapped, err := unix.Mmap(int(file.Fd()), 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		check(t, err)
		defer func() { check(t, errors.Join(unix.Munmap(mapped), file.Close())) }()
		use(file, mapped[:3])
	}
	// The kernel does the copying, since a page fault in Go code could stop the goroutines that must serve it.
	transfer := func(to, from []byte) {
		r, w, err := os.Pipe()
		check(t, err)
		_, writeErr := unix.Write(int(w.Fd()), from)
		_, readErr := unix.Read(int(r.Fd()), to)
		check(t, errors.Join(writeErr, readErr, r.Close(), w.Close()))
	}
	expect := func(mapped []byte, want string) {
		t.Helper()
		got := make([]byte, len(mapped))
		if transfer(got, mapped); string(got) != want {
			t.Errorf("the mapping has %q, want %q", got, want)
		}
	}

	withMapping(func(file *os.File, mapped []byte) {
		expect(mapped, "old")
		_, err := file.WriteAt([]byte("new"), 0)
		check(t, err)
		expect(mapped, "new")
	})
	powerCycle(t, d, never)
	withMapping(func(_ *os.File, mapped []byte) {
		expect(mapped, "old")
		transfer(mapped, []byte("one"))
		check(t, unix.Msync(mapped, unix.MS_SYNC))
		transfer(mapped, []byte("two"))
	})
	powerCycle(t, d, never)
	withMapping(func(_ *os.File, mapped []byte) { expect(mapped, "one") })
}

// A file on the real disk gets the same changes, and is read at each sync.
func TestAgainstARealFile(t *testing.T) {
	d, dir := mount(t, disk.Strict)
	shell(t, dir, ": >a; sync .")
	paths, random := []string{filepath.Join(dir, "a"), filepath.Join(t.TempDir(), "a")}, rand.New(rand.NewPCG(1, 1))
	var synced []byte
	for round := range 20 {
		check(t, os.WriteFile(paths[1], synced, 0o600))
		var both [2]*os.File
		var err error
		for i, path := range paths {
			both[i], err = os.OpenFile(path, os.O_RDWR, 0)
			check(t, err)
		}
		for step := range 20 {
			offset, data := random.Int64N(20_000), bytes.Repeat([]byte{byte(1 + step)}, 1+random.IntN(9000))
			switch random.IntN(5) {
			case 0:
				check(t, both[0].Sync())
				synced, err = os.ReadFile(paths[1])
				check(t, err)
			case 1:
				check(t, errors.Join(both[0].Truncate(offset), both[1].Truncate(offset)))
			default:
				for _, file := range both {
					_, err := file.WriteAt(data, offset)
					check(t, err)
				}
			}
		}
		check(t, errors.Join(both[0].Close(), both[1].Close()))
		powerCycle(t, d, never)
		if got := filesIn(t, dir)["a"]; got != string(synced) {
			t.Fatalf("round %d: the file has %d bytes, and differs from the %d that were synced", round, len(got), len(synced))
		}
	}
}
