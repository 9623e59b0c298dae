package testenv

import (
	"crypto/rand"
	"fmt"
	"os"
	"testing"
	"testing/fstest"
)

// HostRoot returns a folder with the sys and proc of a machine that has just booted. Its only identity is the serial,
// which may be empty.
func HostRoot(t testing.TB, serial string) string {
	t.Helper()
	dir, boot := t.TempDir(), make([]byte, 16)
	rand.Read(boot)
	err := os.CopyFS(dir, fstest.MapFS{
		"sys/class/dmi/id/product_serial": {Data: []byte(serial + "\n")},
		"proc/sys/kernel/random/boot_id":  {Data: fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", boot[:4], boot[4:6], boot[6:8], boot[8:10], boot[10:])},
	})
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
