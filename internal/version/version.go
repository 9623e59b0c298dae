// Package version says which build of curator is running.
package version

import "runtime/debug"

// release is set by the linker for packaged builds.
var release string

// String returns the release, else the module version that the go command recorded, else "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
