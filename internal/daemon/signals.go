package daemon

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echoTime is how long after a signal another counts as the same one. timeout(1) signals its child and then the
// whole process group, and sudo may pass on a Ctrl-C that the terminal has delivered already.
const echoTime = 250 * time.Millisecond

// OnInterrupt calls stop at the first SIGINT or SIGTERM, and exits with 1 at the second.
func OnInterrupt(stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		awaitSecond(signals, stop)
		fmt.Fprintln(os.Stderr, "Error: stopped by a second signal before the shutdown was complete")
		os.Exit(1)
	}()
}

func awaitSecond(signals <-chan os.Signal, onFirst func()) {
	<-signals
	first := time.Now()
	onFirst()
	for range signals {
		if time.Since(first) > echoTime {
			return
		}
	}
}
