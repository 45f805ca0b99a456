package releases

// Routing is what a run asks of the release that takes it.
type Routing string

// The kinds of routing. They are stored with the run.
const (
	// NewInput suits any release that is not older than the thread's, unless one is chosen.
	NewInput Routing = ""
	// Own is for a run that goes on from where its thread waits.
	Own Routing = "own"
	// Current is for a run that is to leave its thread's release behind.
	Current Routing = "current"
)

// RoutingTables is the SQL for the common table expressions that ForRun and ForThread read.
// grace is SQL for how long ago a replica's row may have expired, and replica for the id of the one that asks.
func RoutingTables(replica, grace string) string {
	return `live_releases AS MATERIALIZED (
			SELECT DISTINCT unnest(p.graph_ids) AS graph_id, v.name, v.first_seen_at
			FROM cairn.replicas p JOIN cairn.releases v ON v.name = p.release
			WHERE p.replica_id = ` + replica + ` OR p.expires_at > now() - ` + grace + `::interval
		), choice AS MATERIALIZED (SELECT release, ramp_release, percent FROM cairn.release_choices ORDER BY choice_id DESC LIMIT 1)`
}

// waitsOn is the release of thread t if that is paused. A failed thread is free to go to code that has the fix.
// A thread from before releases were recorded counts as the first release's, which is the nearest to the code that made it.
const waitsOn = `CASE WHEN t.resting_status = 'interrupted' THEN coalesce(t.release, (SELECT name FROM cairn.releases ORDER BY first_seen_at LIMIT 1)) END`

// ForRun is the SQL for the release that is to execute run r of thread t. It is NULL if no live release has the graph.
func ForRun(graph, local string) string {
	own := `coalesce(r.release, CASE WHEN r.routing = '` + string(Own) + `' THEN ` + waitsOn + ` END)`
	return pick(graph, local, own, `r.release IS NULL AND (r.routing IS NULL OR r.routing = '`+string(Own)+`' AND t.resting_status = 'idle')`)
}

// ForThread is the SQL for the release that is to read or update thread t. It is NULL if no live release has the graph.
func ForThread(graph, local string) string {
	const underWay = `(SELECT release FROM cairn.runs WHERE thread_id = t.thread_id AND status IN ('pending', 'running') AND release IS NOT NULL LIMIT 1)`
	return pick(graph, local, `coalesce(`+underWay+`, `+waitsOn+`)`, `t.status = 'idle'`)
}

// inRamp picks by thread, so that a conversation stays on one side, and stays there when the percentage rises.
// The release's name is part of the hash, so that it is not always the same threads that try new code first.
const inRamp = `('x' || left(encode(sha256(uuid_send(t.thread_id) || convert_to(c.ramp_release, 'UTF8')), 'hex'), 7))::bit(28)::int % 100 < c.percent`

// pick is the one rule by which work finds its release. In order, it prefers
//   - the work's own release;
//   - the ramped release, for the threads in the ramp;
//   - the chosen release;
//   - the local release, if the work may be spread and the thread has not been on a newer one;
//   - the newest release, but not for a thread that a ramp of it leaves out.
func pick(graph, local, own, spread string) string {
	return `(SELECT l.name FROM live_releases l LEFT JOIN choice c ON true WHERE l.graph_id = ` + graph + ` ORDER BY
		CASE
			WHEN l.name = ` + own + ` THEN 1
			WHEN l.name = c.ramp_release THEN CASE WHEN ` + inRamp + ` THEN 2 ELSE 6 END
			WHEN l.name = c.release THEN 3
			WHEN l.name = ` + local + ` AND ` + spread + `
				AND NOT EXISTS (SELECT FROM cairn.releases WHERE name = t.release AND first_seen_at > l.first_seen_at) THEN 4
			ELSE 5
		END, l.first_seen_at DESC LIMIT 1)`
}
