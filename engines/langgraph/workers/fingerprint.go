package workers

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// withUpgrades makes a worker's fingerprint depend on the declared upgrades, which change how a state is read.
func withUpgrades(fingerprint string, graphs []config.Graph) string {
	var declared []any
	for _, graph := range graphs {
		if graph.Upgrades == nil {
			continue
		}
		declared = append(declared, graph.ID, graph.Upgrades.RenamedNodes)
		for _, function := range graph.Upgrades.State {
			// The file's absolute path is left out, because replicas may have the code in different places.
			declared = append(declared, function.Reference)
		}
	}
	if declared == nil {
		return fingerprint
	}
	digest := sha256.Sum256(append(jsonx.Encode(declared), fingerprint...))
	return hex.EncodeToString(digest[:])[:min(len(fingerprint), 2*sha256.Size)]
}
