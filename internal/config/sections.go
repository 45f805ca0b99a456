package config

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	defaultSweepInterval = 5 * time.Minute
	defaultSweepLimit    = 10000
	defaultCORSMaxAge    = 600
)

// unknown returns the members that have none of the names.
func (n node) unknown(names ...string) []node {
	return slices.DeleteFunc(n.members(), func(member node) bool { return slices.Contains(names, member.name) })
}

func (p *Project) warnOfUnknown(n node, names ...string) {
	for _, member := range n.unknown(names...) {
		p.warn(member, "unknown key, ignored")
	}
}

// refuseUnknown records a mistake for each unknown key. It is for sections with access rules, where
// ignoring a mistyped key would allow more than was meant.
func (n node) refuseUnknown(names ...string) {
	for _, member := range n.unknown(names...) {
		member.fail("unknown key; the keys are %s", strings.Join(names, ", "))
	}
}

func (p *Project) readStore(store node) {
	p.warnOfUnknown(store, "path", "ttl", "index", "scopes") // checkUnsupported refuses scopes
	p.warnOfUnknown(store.get("ttl"), "default_ttl", "refresh_on_read", "sweep_interval_minutes")
	p.warnOfUnknown(store.get("index"), "dims", "embed", "fields")
	p.Store = Store{
		Path: p.readCode(store.get("path")),
		TTL: StoreTTL{
			Default:       store.get("ttl.default_ttl").minutes(0),
			RefreshOnRead: store.get("ttl.refresh_on_read").flag(true),
			SweepInterval: store.get("ttl.sweep_interval_minutes").minutes(defaultSweepInterval),
		},
	}
	index := store.get("index")
	if len(index.members()) == 0 {
		return
	}
	embed := index.get("embed").required()
	p.Store.Index = &StoreIndex{
		Dims:   index.get("dims").required().count(1, 0),
		Embed:  embed.text(),
		Fields: index.get("fields").texts(),
	}
	if len(p.Store.Index.Fields) == 0 {
		p.Store.Index.Fields = []string{"$"}
	}
	// Only the part before the colon tells the forms apart: models' names have dots and slashes too.
	switch provider, model, _ := strings.Cut(embed.value.Str, ":"); {
	case strings.ContainsAny(provider, `./\`):
		p.Store.Index.EmbedCode = p.readCode(embed)
	case embed.value.Type == gjson.String && (provider == "" || model == ""):
		embed.fail(`%s must have the form "provider:model" or "./file.py:name"`, embed.value.Raw)
	}
}

func (p *Project) readCheckpointer(checkpointer node) {
	p.warnOfUnknown(checkpointer, "ttl", "serde", "backend", "path", "uri")
	checkpointer.get("serde").refuseUnknown("allowed_json_modules", "allowed_msgpack_modules", "pickle_fallback")
	ttlKeys := []string{"strategy", "default_ttl", "sweep_interval_minutes", "sweep_limit", "keep_last", "refresh_on_activity"}
	for _, member := range checkpointer.get("ttl").unknown(ttlKeys...) {
		member.fail("unknown key, and ignoring it could delete data; the keys are %s", strings.Join(ttlKeys, ", "))
	}
	p.ThreadTTL = ThreadTTL{
		Strategy:      checkpointer.get("ttl.strategy").choice("delete", "keep_latest"),
		Default:       checkpointer.get("ttl.default_ttl").minutes(0),
		SweepInterval: checkpointer.get("ttl.sweep_interval_minutes").minutes(defaultSweepInterval),
		SweepLimit:    checkpointer.get("ttl.sweep_limit").count(1, defaultSweepLimit),
	}
	keepLast, refresh, prunes := checkpointer.get("ttl.keep_last"), checkpointer.get("ttl.refresh_on_activity"), p.ThreadTTL.Strategy == "keep_latest"
	p.ThreadTTL.KeepLast, p.ThreadTTL.RefreshOnActivity = keepLast.count(1, 0), refresh.flag(prunes)
	if keepLast.present() && !prunes {
		keepLast.fail("needs the strategy keep_latest")
	}
	if prunes && !p.ThreadTTL.RefreshOnActivity {
		refresh.fail("cannot be false with the strategy keep_latest, whose clock always restarts")
	}
	p.Serde = Serde{
		AllowedJSONModules:    readAllowedModules(checkpointer.get("serde.allowed_json_modules")),
		AllowedMsgpackModules: readAllowedModules(checkpointer.get("serde.allowed_msgpack_modules")),
		PickleFallback:        checkpointer.get("serde.pickle_fallback").flag(true),
	}
}

func readAllowedModules(allowed node) json.RawMessage {
	const example = `["my_package", "models", "Order"]`
	if allowed.value.Type == gjson.False {
		return json.RawMessage("null")
	}
	if allowed.is(allowed.value.Type == gjson.True || allowed.value.IsArray(), "true, false, null or a list such as ["+example+"]") {
		for _, entry := range allowed.children() {
			if !entry.value.IsArray() || len(entry.texts()) < 2 {
				entry.fail("must list the parts of a module's name and then a type's name, as in %s", example)
			}
		}
	}
	return allowed.raw()
}

// httpKeys are all that the Agent Server documents.
var httpKeys = []string{
	"app", "mount_prefix", "middleware_order", "enable_custom_route_auth", "configurable_headers", "logging_headers", "cors",
	"disable_assistants", "disable_threads", "disable_runs", "disable_store", "disable_mcp", "disable_a2a", "disable_ui", "disable_meta", "disable_webhooks",
	"disable_event_streaming",
}

func (p *Project) readHTTP(root node) {
	// Nearly every key of "http" restricts access, so an unknown key is safe to ignore only if it
	// is false or null.
	for _, member := range root.get("http").unknown(httpKeys...) {
		if member.present() && member.value.Type != gjson.False {
			member.fail("unknown key, and ignoring it could leave routes open; the keys are %s", strings.Join(httpKeys, ", "))
		}
	}
	if webhooks := root.get("webhooks"); webhooks.is(webhooks.value.IsObject(), "an object") {
		p.Webhooks = webhooks.raw()
	}
	p.DisableWebhooks = root.get("http.disable_webhooks").flag(false)
	p.LoggedHeaders = readHeaderRules(root.get("http.logging_headers"))

	cors := root.get("http.cors")
	if !cors.present() {
		return
	}
	cors.refuseUnknown("allow_origins", "allow_origin_regex", "allow_methods", "allow_headers", "allow_credentials", "expose_headers", "max_age")
	p.CORS = &CORS{
		AllowOrigins:     cors.get("allow_origins").texts(),
		AllowOriginRegex: readWholeMatch(cors.get("allow_origin_regex")),
		AllowMethods:     cors.get("allow_methods").texts(),
		AllowHeaders:     cors.get("allow_headers").texts(),
		AllowCredentials: cors.get("allow_credentials").flag(false),
		ExposeHeaders:    cors.get("expose_headers").texts(),
		MaxAge:           cors.get("max_age").count(0, defaultCORSMaxAge),
	}
}

func readWholeMatch(n node) *regexp.Regexp {
	pattern := n.text()
	if pattern == "" {
		return nil
	}
	// Compile the pattern alone first, because "a)|(b" would become valid between the anchors.
	compiled, err := regexp.Compile(pattern)
	if err == nil {
		compiled, err = regexp.Compile(`^(?:` + pattern + `)$`)
	}
	if err != nil {
		n.fail("%v", err)
	}
	return compiled
}
