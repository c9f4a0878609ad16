package cli

import (
	"runtime"
	"runtime/debug"
)

// version is that of this source. Between two releases it is the next one's, with "-dev".
// packaging/build reads this line, and has the linker add the commit.
var version = "v0.1.0-dev"

// buildVersion prefers what Go has stamped, since that names the commit.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version + " " + runtime.Version()
	}
	return version + " " + runtime.Version()
}
