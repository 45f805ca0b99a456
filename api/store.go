package api

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

func (s *Server) storeRoutes(on routes) {
	on(http.MethodPut, "/store/items", s.putItem)
	on(http.MethodGet, "/store/items", s.getItem)
	on(http.MethodDelete, "/store/items", s.deleteItem)
	on(http.MethodPost, "/store/items/search", s.searchItems)
	on(http.MethodPost, "/store/namespaces", s.listNamespaces)
}

func (s *Server) useStore(r *http.Request, op store.Op) (store.Result, error) {
	results, err := callerOf(r).Store(s.options.Store).Batch(r.Context(), []store.Op{op})
	if err != nil {
		return store.Result{}, err
	}
	return results[0], nil
}

type itemName struct {
	Namespace []string `json:"namespace" validate:"required"`
	Key       string   `json:"key" validate:"required"`
}

func (s *Server) putItem(w http.ResponseWriter, r *http.Request) error {
	body, err := bodyOf[struct {
		itemName
		Value json.RawMessage `json:"value" validate:"required"`
		Index json.RawMessage `json:"index"`
		TTL   *float64        `json:"ttl"`
	}](r)
	if err != nil {
		return err
	}
	op := store.Op{Kind: store.Put, Namespace: body.Namespace, Key: body.Key, Value: body.Value, TTL: body.TTL}
	if body.Index != nil && json.Unmarshal(body.Index, &op.Index) != nil {
		return fault.New(fault.Invalid, "index: expected false or a list of paths, got %.60s", body.Index)
	}
	return s.writeItem(w, r, op)
}

func (s *Server) deleteItem(w http.ResponseWriter, r *http.Request) error {
	name, err := bodyOf[itemName](r)
	if err != nil {
		return err
	}
	return s.writeItem(w, r, store.Op{Kind: store.Delete, Namespace: name.Namespace, Key: name.Key})
}

// entityTag also takes a tag without its quotes, as an item's etag field has it, and a weak one, as proxies make them.
var entityTag = regexp.MustCompile(`^\s*(?:W/)?"?([^"\s]+)"?\s*$`)

func (s *Server) writeItem(w http.ResponseWriter, r *http.Request, op store.Op) error {
	for _, header := range r.Header.Values("If-Match") {
		for tag := range strings.SplitSeq(header, ",") {
			match := entityTag.FindStringSubmatch(tag)
			if match == nil {
				return fault.New(fault.Invalid, "If-Match: expected ETags or *, got %.60q", header)
			}
			op.IfMatch = append(op.IfMatch, match[1])
		}
	}
	op.IfNoneMatch = r.Header.Get("If-None-Match")
	result, err := s.useStore(r, op)
	setETag(w, result.ETag)
	return replyEmpty(w, err)
}

func setETag(w http.ResponseWriter, tag string) {
	if tag != "" {
		w.Header().Set("ETag", `"`+tag+`"`)
	}
}

func (s *Server) getItem(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[struct {
		Namespace  []string `json:"namespace" validate:"required" query:"whole"`
		Key        []string `json:"key" validate:"required" query:"whole"`
		RefreshTTL *bool    `json:"refresh_ttl"`
	}](r)
	if err != nil {
		return err
	}
	labels := strings.Split(strings.Join(query.Namespace, "."), ".")
	result, err := s.useStore(r, store.Op{Kind: store.Get, Namespace: labels, Key: query.Key[0], RefreshTTL: query.RefreshTTL})
	if err != nil || result.Item == nil {
		return reply(w, json.RawMessage("null"), err)
	}
	setETag(w, result.Item.ETag)
	return reply(w, itemObject(*result.Item).JSON(), nil)
}

func itemObject(item store.Item) jsonx.Object {
	object := jsonx.Object{
		"namespace": jsonx.Encode(item.Namespace), "key": jsonx.Encode(item.Key), "value": item.Value,
		"created_at": jsonx.Time(item.CreatedAt), "updated_at": jsonx.Time(item.UpdatedAt),
	}
	if item.ETag != "" {
		object["etag"] = jsonx.Encode(item.ETag)
	}
	return object
}

type storePage struct {
	Limit  *int `json:"limit" minimum:"0" maximum:"10000"`
	Offset int  `json:"offset" minimum:"0" maximum:"1000000000"`
}

func (s *Server) searchItems(w http.ResponseWriter, r *http.Request) error {
	body, err := bodyOf[struct {
		storePage
		Prefix     []string        `json:"namespace_prefix"`
		Filter     json.RawMessage `json:"filter"`
		Query      string          `json:"query"`
		RefreshTTL *bool           `json:"refresh_ttl"`
	}](r)
	if err != nil {
		return err
	}
	result, err := s.useStore(r, store.Op{
		Kind: store.Search, NamespacePrefix: body.Prefix, Filter: body.Filter, Query: body.Query,
		RefreshTTL: body.RefreshTTL, Limit: body.Limit, Offset: body.Offset,
	})
	items := make([]json.RawMessage, len(result.Items))
	for i, hit := range result.Items {
		items[i] = jsonx.Merge(itemObject(hit.Item), jsonx.Object{"score": jsonx.Encode(hit.Score)}).JSON()
	}
	return reply(w, jsonx.Object{"items": jsonx.Array(items)}.JSON(), err)
}

func (s *Server) listNamespaces(w http.ResponseWriter, r *http.Request) error {
	body, err := bodyOf[struct {
		storePage
		Prefix   []string `json:"prefix"`
		Suffix   []string `json:"suffix"`
		MaxDepth *int     `json:"max_depth" minimum:"1" maximum:"1000000000"`
	}](r)
	if err != nil {
		return err
	}
	op := store.Op{Kind: store.ListNamespaces, MaxDepth: body.MaxDepth, Limit: body.Limit, Offset: body.Offset}
	for _, condition := range []store.MatchCondition{{MatchType: store.Prefix, Path: body.Prefix}, {MatchType: store.Suffix, Path: body.Suffix}} {
		if len(condition.Path) > 0 {
			op.MatchConditions = append(op.MatchConditions, condition)
		}
	}
	result, err := s.useStore(r, op)
	return reply(w, jsonx.Encode(map[string]any{"namespaces": append([][]string{}, result.Namespaces...)}), err)
}
