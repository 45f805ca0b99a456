package workers

// LogAttrs orders the ids that say which work a line of the log belongs to, and leaves out empty ones.
func LogAttrs(ids map[string]string) (attrs []any) {
	for _, name := range []string{"thread_id", "run_id", "request_id", "trace_id"} {
		if id := ids[name]; id != "" {
			attrs = append(attrs, name, id)
		}
	}
	return attrs
}
