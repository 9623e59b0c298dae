package replay

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodecurator/nodecurator/internal/nodeview"
)

// maxLineBytes is above the JSON of the largest entry that etcd takes.
const maxLineBytes = 16 << 20

// The logs that a position can name.
const changeLog, healthLog = "changes", "health"

// event is one line of a file.
type event struct {
	nodeview.Event
	time  time.Time
	epoch uint64
}

// Read takes in a file that "curatorctl events -o json" wrote. Files may come in any order, and may overlap.
func (r *Replay) Read(ctx context.Context, name string, file io.Reader) error {
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	var number, events, unreadable int
	var firstUnreadable string
	for lines.Scan() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		number++
		line := bytes.Trim(lines.Bytes(), "\ufeff\x00 \t\r")
		if len(line) == 0 {
			continue
		}
		e, err := parseLine(line)
		if err != nil {
			if unreadable++; unreadable == 1 {
				firstUnreadable = fmt.Sprintf("line %d (%.150s)", number, nodeview.Printable(err.Error()))
			}
		}
		if e == nil {
			continue
		}
		if cluster := r.backup.Cluster; e.ClusterID != cluster.Id {
			return fmt.Errorf("line %d of %s is from another cluster (%.40q) than the backup of %q (%s); give the events of that one",
				number, name, e.ClusterID, cluster.Name, cluster.Id)
		}
		events++
		r.add(e)
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d of %s is longer than 16 MiB, so it is no event; %s", number+1, name, howToSave)
	case err != nil:
		return fmt.Errorf("--events: %w", err)
	case events == 0 && unreadable > 0:
		return fmt.Errorf("no line of %s is an event, starting with %s; %s", name, firstUnreadable, howToSave)
	case unreadable > 0:
		r.warnf("%s has %s that could not be read whole, such as %s. A decision may be lost there.",
			name, english.Plural(unreadable, "line", ""), firstUnreadable)
	}
	r.events += events
	return nil
}

const howToSave = "give what curatorctl events -o json wrote, one object a line, and unpack it first if it was compressed"

// eventStart cannot match inside a line of JSON, where a string's quotes are escaped and no other object has these keys.
var eventStart = regexp.MustCompile(`\{"kind":"[a-z-]*","time":"`)

// parseLine returns the event that a line ends with, or nil, and an error unless that is the whole line. A writer that was
// killed leaves part of a line, and the next one appends its first event to that.
func parseLine(line []byte) (*event, error) {
	e, err := parseEvent(line)
	if err == nil {
		return e, nil
	}
	if starts := eventStart.FindAllIndex(line, -1); len(starts) > 0 {
		e, _ = parseEvent(line[starts[len(starts)-1][0]:])
	}
	return e, err
}

func parseEvent(text []byte) (*event, error) {
	e := &event{}
	err := json.Unmarshal(text, &e.Event)
	if err != nil {
		return nil, err
	}
	if e.ClusterID == "" || e.Position.Log != changeLog && e.Position.Log != healthLog {
		return nil, errors.New("it lacks cluster_id or position")
	}
	if e.time, err = time.Parse(time.RFC3339Nano, e.Time); err != nil {
		return nil, errors.New("its time is not in RFC 3339")
	}
	if e.epoch, err = strconv.ParseUint(e.Position.Epoch, 16, 64); err != nil {
		return nil, errors.New("its epoch is not in hex")
	}
	return e, nil
}
