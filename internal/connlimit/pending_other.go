//go:build !linux

package connlimit

// Pending cannot tell on this system, and returns 0.
func (*Listener) Pending() int { return 0 }
