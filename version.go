package cairn

import (
	"cmp"
	"reflect"
	"runtime/debug"
	"sync"
)

// version overrides the build's own record, with -ldflags "-X github.com/cairn-server/cairn.version=v1.2.3".
var version string

// Version returns the version of Cairn in this program: that of its module, or else the revision
// that it was built from, or else "dev".
func Version() string { return cmp.Or(version, recordedVersion()) }

var recordedVersion = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return versionOf(info)
	}
	return unknownVersion
})

const unknownVersion = "dev"

func versionOf(info *debug.BuildInfo) string {
	path := reflect.TypeFor[App]().PkgPath()
	for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if built := cmp.Or(module.Replace, module).Version; module.Path == path && built != "" && built != "(devel)" {
			return built
		}
	}
	// The revision is that of the main module, which says nothing about Cairn as a dependency.
	if info.Main.Path != path {
		return unknownVersion
	}
	revision, suffix := unknownVersion, ""
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			revision = setting.Value[:min(12, len(setting.Value))]
		case setting.Key == "vcs.modified" && setting.Value == "true":
			suffix = "-dirty"
		}
	}
	return revision + suffix
}
