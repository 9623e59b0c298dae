package hooks

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/wait"
)

// leftoverGrace lets a filter such as tee see the end of its input after the hook has exited.
const leftoverGrace = 250 * time.Millisecond

// checkNoneLeft fails if processes of a hook's group outlive it. They are about to be killed, so their work is not done.
func checkNoneLeft(group int) error {
	left := liveInGroup(group)
	for start := time.Now(); len(left) > 0 && time.Since(start) < leftoverGrace; left = liveInGroup(group) {
		wait.Sleep(context.Background(), leftoverGrace/10)
	}
	if len(left) == 0 {
		return nil
	}
	slices.Sort(left)
	return fmt.Errorf("it exited while %.100s still ran in the background, and that was killed; have it wait for each such process, and check its exit status",
		nodeview.Printable(strings.Join(slices.Compact(left), ", ")))
}

// liveInGroup names the processes of a group. Signal 0 would not do, since it also finds those that have ended and
// that nobody has reaped.
func liveInGroup(group int) (names []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range files {
		// The file reads "PID (NAME) STATE PARENT GROUP ...", and NAME may have any character.
		stat, _ := os.ReadFile(file)
		text := string(stat)
		start, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
		if fields := strings.Fields(text[end+1:]); start >= 0 && len(fields) > 2 && fields[0] != "Z" && fields[2] == strconv.Itoa(group) {
			names = append(names, text[start+1:end])
		}
	}
	return names
}
