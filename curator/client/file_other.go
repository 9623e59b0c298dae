//go:build !unix

package client

import "os"

// lockFile does nothing: a lock on Windows would keep its own holder from replacing the file.
func lockFile(string) (unlock func(), err error) { return func() {}, nil }

// copyAccess does nothing: on Windows a new file takes its access from its folder.
func copyAccess(*os.File, string) error { return nil }
