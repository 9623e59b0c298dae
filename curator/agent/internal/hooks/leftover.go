package hooks

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/wait"
)

// leftoverGrace lets a filter such as tee see the end of its input after the hook has exited.
const leftoverGrace = 250 * time.Millisecond

// checkNoneLeft fails if processes of a hook's session outlive it. They are about to be killed, so their work is not done.
func checkNoneLeft(session int) error {
	left := liveIn(session)
	for start := time.Now(); len(left) > 0 && time.Since(start) < leftoverGrace; left = liveIn(session) {
		wait.Sleep(context.Background(), leftoverGrace/10)
	}
	if len(left) == 0 {
		return nil
	}
	var names []string
	for _, p := range left {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return fmt.Errorf("it exited while %.100s still ran in the background, and that was killed; have it wait for each such process, and check its exit status",
		nodeview.Printable(strings.Join(slices.Compact(names), ", ")))
}

func killSession(session int) {
	for _, p := range liveIn(session) {
		_ = syscall.Kill(-p.group, syscall.SIGKILL) // it may have ended since
	}
}

type process struct {
	name  string
	group int
}

// liveIn returns the processes of a session, without those that have ended and that nobody has reaped.
func liveIn(session int) (live []process) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range files {
		// The file reads "PID (NAME) STATE PARENT GROUP SESSION ...", and NAME may have any character.
		stat, _ := os.ReadFile(file)
		text := string(stat)
		start, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
		var state string
		var parent, group, itsSession int
		_, err := fmt.Sscan(text[end+1:], &state, &parent, &group, &itsSession)
		if err == nil && start >= 0 && state != "Z" && itsSession == session && group > 1 {
			live = append(live, process{text[start+1 : end], group})
		}
	}
	return live
}
