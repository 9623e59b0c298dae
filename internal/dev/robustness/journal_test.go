package robustness

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// journal is the path of a file to which one machine's hook and the test both append, so its lines are in true order.
type journal string

// event is a line of a journal. What permits a clean-up is noted before its call, and what forbids one after its reply.
type event string

const (
	requesting event = "requesting"
	cancelled  event = "cancelled"
	onHold     event = "held"
	releasing  event = "releasing"
	// The hook writes these two.
	hookBegan     event = "began"
	hookSucceeded event = "succeeded"
	// A watcher has seen the clean-up as confirmed.
	recorded event = "recorded"
	// The agent has exited with status 0.
	agentDone event = "exited"
)

func (j journal) note(e event) error {
	file, err := os.OpenFile(string(j), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, e)
	return errors.Join(err, file.Close())
}

func (j journal) read() (events []event, err error) {
	text, err := os.ReadFile(string(j))
	for word := range strings.FieldsSeq(string(text)) {
		events = append(events, event(word))
	}
	return events, err
}

// checkJournal judges the life of a machine that is asked to clean up once. errUnfinished may pass with time.
func checkJournal(events []event) error {
	seen := map[event]bool{}
	for i, e := range events {
		standing := seen[requesting] && !seen[cancelled] && !seen[recorded] && (!seen[onHold] || seen[releasing])
		switch {
		case e == hookBegan && !standing, e == cancelled && seen[hookBegan]:
			return fmt.Errorf("%w: %v", errWrongWipe, events[:i+1])
		case (e == recorded || e == agentDone) && !seen[hookSucceeded]:
			return fmt.Errorf("%w: %v", errFalseDone, events[:i+1])
		}
		seen[e] = true
	}
	if !seen[cancelled] && (!seen[recorded] || !seen[agentDone]) {
		return fmt.Errorf("%w: %v", errUnfinished, events)
	}
	return nil
}

func checkNoKeys(stateDir fs.FS) error {
	return fs.WalkDir(stateDir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(stateDir, path)
		if bytes.Contains(content, []byte("PRIVATE KEY")) {
			return fmt.Errorf("%w: in %s", errKeyKept, path)
		}
		return err
	})
}
