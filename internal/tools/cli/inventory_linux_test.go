package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/nodecurator/nodecurator/curator/curatortest"
)

func TestInventoryShowsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	cluster, dir := curatortest.New(t), t.TempDir()
	// Work that ends within a frame draws nothing, so a fast machine gets more of it.
	for n := 8000; n <= 512_000; n *= 4 {
		text := []byte("name,id\n")
		for i := range n {
			text = fmt.Appendf(text, "m-%d-%d,%[2]d\n", n, i)
		}
		if err := os.WriteFile(filepath.Join(dir, "fleet.csv"), text, 0o600); err != nil {
			t.Fatal(err)
		}
		p := prepare(t, cluster, fmt.Sprint("inventory apply fleet.csv --source s", n))
		p.Dir = dir
		p.startOnTerminal()
		output := p.exits(0)
		output.await(t, fmt.Sprintf(`(\A|\r)Applied .*: %d created`, n))
		if regexp.MustCompile(fmt.Sprintf(`\[=* *\] \d+000 of %d machines *\r`, n)).MatchString(output.String()) {
			return
		}
	}
	t.Error("no import showed a progress bar")
}
