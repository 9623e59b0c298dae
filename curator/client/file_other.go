//go:build !unix

package client

import "github.com/google/renameio/v2/maybe"

// lockFile does nothing: a lock on Windows would keep its own holder from replacing the file.
func lockFile(string) (unlock func(), err error) { return func() {}, nil }

// replaceFile writes text to path, as atomically as the system allows.
func replaceFile(path string, text, _ []byte) error { return maybe.WriteFile(path, text, 0o600) }
