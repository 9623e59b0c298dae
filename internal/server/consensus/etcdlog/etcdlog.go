// Package etcdlog passes etcd's log to slog.
package etcdlog

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap/zapcore"
)

const repeatInterval = time.Minute

// etcd warns at every stop, join and election, so its warnings are demoted unless they start like one of these.
var notableWarnings = []string{
	"prober detected unhealthy status",
	"prober found high clock drift",
	"request cluster ID mismatch",
	"slow fdatasync",
}

// These errors of etcd's are part of normal work, or come back from the call that caused them.
var routineErrors = []string{
	"bootstrap failed",
	"rejecting promote learner",
	"Validation on configuration change failed",
	"failed to update storage version",
}

// Throttle lets each message through once in repeatInterval.
type Throttle struct {
	mu   sync.Mutex
	last map[string]time.Time
}

// Allow reports whether to log the message now.
func (t *Throttle) Allow(message string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.last, func(_ string, at time.Time) bool { return time.Since(at) >= repeatInterval })
	if _, seen := t.last[message]; seen {
		return false
	}
	if t.last == nil {
		t.last = map[string]time.Time{}
	}
	t.last[message] = time.Now()
	return true
}

// logCore passes etcd's log to slog, such that a healthy member prints nothing above debug.
type logCore struct {
	log     *slog.Logger
	fields  []zapcore.Field
	repeats *Throttle
}

// NewCore returns the core of a logger for etcd.
func NewCore(log *slog.Logger) zapcore.Core { return logCore{log: log, repeats: new(Throttle)} }

// Enabled leaves out etcd's debug level, which has lines for every write, stored values included.
func (c logCore) Enabled(level zapcore.Level) bool {
	return level > zapcore.InfoLevel || level == zapcore.InfoLevel && c.log.Enabled(context.Background(), slog.LevelDebug)
}

func (c logCore) With(fields []zapcore.Field) zapcore.Core {
	c.fields = slices.Concat(c.fields, fields)
	return c
}

func (c logCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	level := levelOf(entry)
	if !c.Enabled(entry.Level) || !c.log.Enabled(context.Background(), level) {
		return checked
	}
	if level > slog.LevelDebug && !c.repeats.Allow(entry.Message) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c logCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	c.log.LogAttrs(context.Background(), levelOf(entry), "etcd: "+entry.Message, attrsOf(slices.Concat(c.fields, fields))...)
	return nil
}

func (logCore) Sync() error { return nil }

func levelOf(entry zapcore.Entry) slog.Level {
	starts := func(prefix string) bool { return strings.HasPrefix(entry.Message, prefix) }
	switch {
	case entry.Level >= zapcore.ErrorLevel && !slices.ContainsFunc(routineErrors, starts):
		return slog.LevelError
	case entry.Level == zapcore.WarnLevel && slices.ContainsFunc(notableWarnings, starts):
		return slog.LevelWarn
	default:
		return slog.LevelDebug
	}
}

func attrsOf(fields []zapcore.Field) []slog.Attr {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	var attrs []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
		attrs = append(attrs, slog.Any(key, encoder.Fields[key]))
	}
	return attrs
}

// FatalHook acts when etcd has logged that it cannot go on. During the start it panics, for the starter to catch.
// Later there is nobody to catch it, and a member whose disk has failed must not run on.
type FatalHook struct {
	Started atomic.Bool
	// Explain words one of etcd's panics for the operator.
	Explain func(message string) error
}

// OnWrite is zap's hook.
func (h *FatalHook) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	message := entry.Message
	if len(fields) > 0 {
		message = fmt.Sprint(message, " ", attrsOf(fields))
	}
	switch {
	// Raft has a goroutine of its own, which hears from the leader even before the start is over.
	case !h.Started.Load() && !strings.HasPrefix(message, "tocommit("):
		panic(message)
	case entry.Level == zapcore.FatalLevel:
		fmt.Fprintln(os.Stderr, "Error: etcd:", message)
	default:
		fmt.Fprintln(os.Stderr, "Error:", h.Explain(message))
	}
	os.Exit(1)
}
