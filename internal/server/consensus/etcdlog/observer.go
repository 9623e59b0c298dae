package etcdlog

import "go.uber.org/zap/zapcore"

// Observer is a core that writes nothing, but is called with each message from the level info up.
type Observer func(message string)

// Enabled leaves out etcd's debug level.
func (Observer) Enabled(level zapcore.Level) bool { return level >= zapcore.InfoLevel }

// With ignores the fields.
func (o Observer) With([]zapcore.Field) zapcore.Core { return o }

// Check passes the message on.
func (o Observer) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	o(entry.Message)
	return checked
}

// Write is never called.
func (Observer) Write(zapcore.Entry, []zapcore.Field) error { return nil }

// Sync has nothing to do.
func (Observer) Sync() error { return nil }
