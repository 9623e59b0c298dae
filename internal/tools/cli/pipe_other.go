//go:build !unix

package cli

import (
	"context"
	"os"
)

// readerGone cannot tell here, so a closed pipe shows only at the next write.
func readerGone(context.Context, *os.File) bool { return false }
