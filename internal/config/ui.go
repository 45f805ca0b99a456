package config

// UI is "ui" and "ui_config": the React components that graphs ask a page to show.
type UI struct {
	// Entries is in the file's order, and empty with http.disable_ui.
	Entries []UIEntry
	// Shared lists more modules that the page supplies, and that bundles therefore leave out.
	Shared []string
}

// UIEntry is one entry of "ui". File is absolute, and may not exist.
type UIEntry struct{ Namespace, File string }

// readUI reports mistakes as warnings, because the graphs work without their components.
func (p *Project) readUI(root node) {
	if root.get("http.disable_ui").flag(false) {
		return
	}
	entries, options := root.get("ui"), root.get("ui_config")
	entries.mistakes, options.mistakes = &p.Warnings, &p.Warnings
	for _, entry := range entries.members() {
		if written := entry.required().text(); written != "" {
			p.UI.Entries = append(p.UI.Entries, UIEntry{Namespace: entry.name, File: p.Path(written)})
		}
	}
	options.refuseUnknown("shared")
	p.UI.Shared = options.get("shared").texts()
}
