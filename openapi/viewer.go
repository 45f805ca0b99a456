package openapi

import (
	"embed"
	"path"
)

//go:embed viewer
var viewer embed.FS

// ViewerFile returns the page, which is index.html, or one of its files. The large ones are kept gzipped.
func ViewerFile(name string) (content []byte, gzipped, found bool) {
	if name != path.Base(name) {
		return nil, false, false
	}
	for _, folder := range []string{"viewer/", "viewer/swagger-ui/"} {
		for _, suffix := range []string{"", ".gz"} {
			if content, err := viewer.ReadFile(folder + name + suffix); err == nil {
				return content, suffix != "", true
			}
		}
	}
	return nil, false, false
}
