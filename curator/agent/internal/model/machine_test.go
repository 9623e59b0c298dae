package model

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// disk is what a copy carries.
type disk struct {
	state statefile.State
	// hookGone says that the clean-up hook has deleted its own file.
	hookGone bool

	// The rest is what has truly befallen the disk, and no agent reads it.
	wiped bool
	// refusedAt is when its agent was last refused, and sawCancel when it saw that each request was gone.
	refusedAt int
	sawCancel map[int]int
	// saw is the record as it last saw it, at sawAt. sawForgottenAt is when it saw that a restore had lost another
	// machine's claim to the node.
	saw                   record
	sawAt, sawForgottenAt int
}

func (d disk) copy() disk {
	d.sawCancel = maps.Clone(d.sawCancel)
	return d
}

type machine struct {
	name     string
	hardware *curatorv1.Hardware
	disk     disk
	boot     uint32
	cutOff   bool
	// rebootedFor is the time of the last request for which its reboot hook started, and did not fail.
	rebootedFor time.Time
	// agent is nil unless one runs.
	agent *agent
}

func (m *machine) String() string { return m.name }

// agent is what a crash loses.
type agent struct {
	run      uint64
	view     *curatorv1.Node
	progress decide.Progress
	// heardAt is the tick of its last heartbeat that the cluster took, and heardAs the key that it had then.
	heardAt int
	heardAs string
}

func (w *world) holdsKey(m *machine) bool {
	key := w.record.node.Fingerprint()
	return !m.disk.state.Decommissioned && (fingerprint(m.disk.state.Key) == key || fingerprint(m.disk.state.NextKey) == key)
}

func (w *world) boot(m *machine) {
	if m.agent == nil && m.disk.state.Key != "" {
		w.note("a machine boots", m)
		m.boot = uint32(w.now())
		m.agent = &agent{run: uint64(m.boot)<<32 | 1}
	}
}

func (w *world) restartAgent(m *machine) {
	if m.agent != nil {
		w.note("an agent crashes and restarts", m)
		m.agent = &agent{run: m.agent.run + 1}
	}
}

func (w *world) powerOff(m *machine) {
	if m.agent != nil {
		w.note("a machine stops", m)
		m.agent = nil
	}
}

func (w *world) partition(m *machine) {
	w.note("a network link flips", m)
	m.cutOff = !m.cutOff
}

func (w *world) copyDisk() {
	if from, to := pick(w, w.machines), pick(w, w.machines); from != to && from.disk.state.Key != "" && to.agent == nil {
		w.note("a disk is copied", from, to)
		to.disk = from.disk.copy()
	}
}

func (w *world) snapshotDisk(m *machine) {
	if m.disk.state.Key != "" {
		w.note("a snapshot of a disk is taken", m)
		w.snapshots = append(w.snapshots, m.disk.copy())
	}
}

func (w *world) revertDisk(m *machine) {
	if len(w.snapshots) > 0 {
		w.powerOff(m)
		w.note("a snapshot is written to a disk", m)
		m.disk = pick(w, w.snapshots).copy()
	}
}

func (w *world) newID() string { return fmt.Sprint("id-", w.now()) }

// endHook ends the hook that is running on a machine, one way or another.
func (w *world) endHook(m *machine) {
	if m.agent == nil || m.agent.progress.Running == "" {
		return
	}
	if m.agent.progress.Running != hooks.Decommission {
		w.endRebootHook(m)
		return
	}
	var ended error
	switch {
	case m.disk.hookGone:
		ended = hooks.ErrNoHook
	case w.sometimes(8):
		w.note("a hook fails and deletes itself", m)
		ended, m.disk.hookGone = errors.New("exit status 1"), true
	case w.sometimes(3):
		ended = errors.New("exit status 1")
	default:
		w.note("a wipe ends", m)
		m.disk.wiped = true
	}
	if w.sometimes(6) {
		w.restartAgent(m)
		return
	}
	result, failure := decide.CleanupResult(ended, m.disk.state)
	if failure == nil {
		m.disk.state.Cleanup = result.String()
	}
	m.agent.progress.End(failure)
}
