//go:build !unix

package connlimit

import "math"

// OpenFileLimit returns how many files this process may have open, which this system does not limit.
func OpenFileLimit() int { return math.MaxInt32 }
