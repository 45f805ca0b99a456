package localpg

// Running returns the URI of the PostgreSQL that another Cairn runs in the data folder, or "" if none does.
func Running(dataDir string) string {
	if _, socketDir := (&folder{path: dataDir}).lastServer(); acceptsConnections(socketDir) {
		return (&Server{socketDir: socketDir}).URI()
	}
	return ""
}
