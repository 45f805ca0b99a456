package api

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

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

type newItem struct {
	itemName
	Value json.RawMessage `json:"value" validate:"required" types:"object"`
	// Index is false, or the paths to embed in place of the project's.
	Index json.RawMessage `json:"index" types:"boolean,array"`
	// TTL is in minutes.
	TTL *float64 `json:"ttl"`
}

// @Summary Put an item
// @ID putItem
// @Tags Store
// @x-takes ["If-Match", "If-None-Match"]
// @Param body body newItem true "body"
// @x-example {"namespace": ["users", "ada"], "key": "preferences", "value": {"language": "en"}}
// @Success 204 "It is stored"
// @x-sets ["ETag"]
// @Failure 412 "`If-Match` or `If-None-Match` does not hold"
// @Router /store/items [put]
func (s *Server) putItem(w http.ResponseWriter, r *http.Request) error {
	body, err := httpx.Body[newItem](r)
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(body.Value, []byte("{")) {
		return fault.New(fault.Invalid, "value: must be a JSON object")
	}
	op := store.Op{Kind: store.Put, Namespace: body.Namespace, Key: body.Key, Value: body.Value, TTL: body.TTL}
	if body.Index != nil && json.Unmarshal(body.Index, &op.Index) != nil {
		return fault.New(fault.Invalid, "index: expected false or a list of paths, got %.60s", body.Index)
	}
	return s.writeItem(w, r, op)
}

// @Summary Delete an item
// @ID deleteItem
// @Tags Store
// @x-takes ["If-Match"]
// @Param body body itemName true "body"
// @x-example {"namespace": ["users", "ada"], "key": "preferences"}
// @Success 204 "It is deleted, or was not there"
// @Failure 412 "`If-Match` does not hold"
// @Router /store/items [delete]
func (s *Server) deleteItem(w http.ResponseWriter, r *http.Request) error {
	name, err := httpx.Body[itemName](r)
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
	return httpx.ReplyEmpty(w, err)
}

func setETag(w http.ResponseWriter, tag string) {
	if tag != "" {
		w.Header().Set("ETag", `"`+tag+`"`)
	}
}

// itemResponse is a value in the store.
type itemResponse struct {
	Namespace []string        `json:"namespace" example:"[\"users\", \"ada\"]"`
	Key       string          `json:"key" example:"preferences"`
	Value     json.RawMessage `json:"value" example:"{\"language\": \"en\"}"`
	CreatedAt jsonx.Timestamp `json:"created_at"`
	UpdatedAt jsonx.Timestamp `json:"updated_at"`
	// Its version, for `If-Match`. A project's own store has none.
	ETag string `json:"etag,omitempty"`
}

func presentItem(item store.Item) itemResponse {
	return itemResponse{
		Namespace: item.Namespace, Key: item.Key, Value: item.Value, ETag: item.ETag,
		CreatedAt: jsonx.Timestamp(item.CreatedAt), UpdatedAt: jsonx.Timestamp(item.UpdatedAt),
	}
}

// @Summary Get an item
// @ID getItem
// @Tags Store
// @Param namespace query string true "Its labels, joined by dots."
// @Param key query string true "Its key."
// @Param refresh_ttl query bool false "Whether reading restarts its TTL."
// @Success 200 {object} itemResponse "The item, or null if there is none"
// @x-or-null true
// @x-sets ["ETag"]
// @Router /store/items [get]
func (s *Server) getItem(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[struct {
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
		return httpx.Reply(w, json.RawMessage("null"), err)
	}
	setETag(w, result.Item.ETag)
	return httpx.Reply(w, jsonx.Marshal(presentItem(*result.Item)), nil)
}

type storePage struct {
	Limit  *int `json:"limit" minimum:"0" maximum:"10000"`
	Offset int  `json:"offset" minimum:"0" maximum:"1000000000"`
}

type itemSearch struct {
	storePage
	Prefix []string `json:"namespace_prefix"`
	// Filter has values to equal, or operators such as $gt and $in.
	Filter json.RawMessage `json:"filter" types:"object"`
	// Query ranks by similarity, if the project has an index.
	Query      string `json:"query"`
	RefreshTTL *bool  `json:"refresh_ttl"`
}

// foundItem is an item that a search found.
type foundItem struct {
	itemResponse
	// Its similarity to `query`, or null without one.
	Score *float64 `json:"score" example:"0.82"`
}

// foundItems documents a page of a search. The handler sends it item by item, since the values may be large.
type foundItems struct {
	Items []foundItem `json:"items"`
}

// @Summary Search items
// @Description `limit` is 10 unless it is given.
// @ID searchItems
// @Tags Store
// @Param body body itemSearch false "body"
// @x-example {"namespace_prefix": ["users"], "filter": {"language": "en"}}
// @Success 200 {object} foundItems "A page of items"
// @Router /store/items/search [post]
func (s *Server) searchItems(w http.ResponseWriter, r *http.Request) error {
	body, err := httpx.Body[itemSearch](r)
	if err != nil {
		return err
	}
	result, err := s.useStore(r, store.Op{
		Kind: store.Search, NamespacePrefix: body.Prefix, Filter: body.Filter, Query: body.Query,
		RefreshTTL: body.RefreshTTL, Limit: body.Limit, Offset: body.Offset, DeferValues: true,
	})
	if err != nil {
		return err
	}
	return httpx.ReplyListWithin(w, r, `{"items":[`, "]}", store.WithValues(r.Context(), result.Items), func(hit store.Hit) json.RawMessage {
		return jsonx.Marshal(foundItem{presentItem(hit.Item), hit.Score})
	})
}

type namespaceSearch struct {
	storePage
	Prefix   []string `json:"prefix"`
	Suffix   []string `json:"suffix"`
	MaxDepth *int     `json:"max_depth" minimum:"1" maximum:"1000000000"`
}

// namespacesResponse is a page of namespaces.
type namespacesResponse struct {
	Namespaces [][]string `json:"namespaces" example:"[[\"users\", \"ada\"]]"`
}

// @Summary List namespaces
// @Description `limit` is 100 unless it is given.
// @ID listNamespaces
// @Tags Store
// @Param body body namespaceSearch false "body"
// @x-example {"prefix": ["users"], "max_depth": 2}
// @Success 200 {object} namespacesResponse "A page of namespaces"
// @Router /store/namespaces [post]
func (s *Server) listNamespaces(w http.ResponseWriter, r *http.Request) error {
	body, err := httpx.Body[namespaceSearch](r)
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
	return httpx.Reply(w, jsonx.Encode(namespacesResponse{Namespaces: append([][]string{}, result.Namespaces...)}), err)
}
