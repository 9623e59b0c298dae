//go:build !unix

package connlimit

// Peek cannot look on this system, and returns nothing.
func (*Conn) Peek([]byte) []byte { return nil }

// HungUp cannot tell on this system, and reports false.
func (*Conn) HungUp() bool { return false }
