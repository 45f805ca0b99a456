package importer

import (
	"context"
	"crypto/aes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ProtonMail/go-crypto/eax"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	// checkpointsPerPage bounds memory: each may have the whole state.
	checkpointsPerPage = 16
	sendsChannel       = "__pregel_tasks"
)

// history reads one thread of a PostgresSaver as the saver itself would, but leaves values serialized.
type history struct {
	*database
	tx     pgx.Tx
	thread string
	// blobs has those that the last page used. The next will mostly use the same. An empty one has no Type.
	blobs map[blobKey]checkpoints.Value
}

type place struct{ Namespace, ID string }

type blobKey struct{ Namespace, Channel, Version string }

type savedCheckpoint struct {
	place
	ParentID string
	Body     jsonx.Object
	Metadata []byte
}

// each visits the checkpoints in the order of their ids, which is that of time, across namespaces.
func (h *history) each(ctx context.Context, visit func(checkpoints.Tuple) error) error {
	const query = `SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = $1 ORDER BY checkpoint_id, checkpoint_ns`
	places, err := collect(ctx, h.tx, pgx.RowToStructByPos[place], query, h.thread)
	if err != nil {
		return err
	}
	for page := range slices.Chunk(places, checkpointsPerPage) {
		if err := h.page(ctx, page, visit); err != nil {
			return err
		}
	}
	return nil
}

// atPlaces joins each place in $2 and $3 to its rows in a table. OFFSET keeps it to lookups by key, whatever the planner takes a thread's size for.
func atPlaces(table string) string {
	return ` FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS p (ns, id, n),
		LATERAL (SELECT * FROM ` + table + ` WHERE thread_id = $1 AND checkpoint_ns = p.ns AND checkpoint_id = p.id OFFSET 0) r`
}

func (h *history) argsFor(places []place) []any {
	var namespaces, ids []string
	for _, at := range places {
		namespaces, ids = append(namespaces, at.Namespace), append(ids, at.ID)
	}
	return []any{h.thread, namespaces, ids}
}

func (h *history) page(ctx context.Context, places []place, visit func(checkpoints.Tuple) error) error {
	query := `SELECT ns, id, coalesce(parent_checkpoint_id, ''), checkpoint, metadata::text` + atPlaces("checkpoints") + ` ORDER BY n`
	rows, err := collect(ctx, h.tx, func(row pgx.CollectableRow) (c savedCheckpoint, err error) {
		var body []byte
		if err = row.Scan(&c.Namespace, &c.ID, &c.ParentID, &body, &c.Metadata); err == nil {
			c.Body = jsonx.AsObject(body)
			if c.Body == nil {
				err = fault.New(fault.Invalid, "checkpoint %.200q is not a JSON object", c.ID)
			}
		}
		return c, err
	}, query, h.argsFor(places)...)
	if err != nil {
		return err
	}
	if err := h.fetchBlobs(ctx, rows); err != nil {
		return err
	}
	writes, err := h.fetchWrites(ctx, places)
	if err != nil {
		return err
	}
	for _, row := range rows {
		checkpoint, err := h.checkpoint(ctx, row)
		if err == nil {
			err = visit(checkpoints.Tuple{Checkpoint: checkpoint, Writes: writes[row.place]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// blobKeys names the blobs that the checkpoint may have. A version is text or a number.
func (c savedCheckpoint) blobKeys() (keys []blobKey) {
	versions := jsonx.AsObject(c.Body["channel_versions"])
	for channel, raw := range versions {
		version := string(raw)
		if strings.HasPrefix(version, `"`) {
			version = versions.Text(channel)
		}
		keys = append(keys, blobKey{c.Namespace, channel, version})
	}
	return keys
}

func (h *history) fetchBlobs(ctx context.Context, rows []savedCheckpoint) error {
	const query = `
		SELECT k.ns, k.channel, k.version, type, blob FROM unnest($2::text[], $3::text[], $4::text[]) AS k (ns, channel, version),
			LATERAL (SELECT type, blob FROM checkpoint_blobs
				WHERE thread_id = $1 AND checkpoint_ns = k.ns AND channel = k.channel AND version = k.version AND type <> 'empty' LIMIT 1) b`
	earlier := h.blobs
	h.blobs = map[blobKey]checkpoints.Value{}
	var namespaces, channels, versions []string
	for _, row := range rows {
		for _, key := range row.blobKeys() {
			_, listed := h.blobs[key]
			value, known := earlier[key]
			if h.blobs[key] = value; !listed && !known {
				namespaces, channels, versions = append(namespaces, key.Namespace), append(channels, key.Channel), append(versions, key.Version)
			}
		}
	}
	_, err := collect(ctx, h.tx, func(row pgx.CollectableRow) (key blobKey, err error) {
		var value checkpoints.Value
		if err = row.Scan(&key.Namespace, &key.Channel, &key.Version, &value.Type, &value.Data); err == nil {
			h.blobs[key], err = h.decrypt(value)
		}
		return key, err
	}, query, h.thread, namespaces, channels, versions)
	return err
}

func (h *history) fetchWrites(ctx context.Context, places []place) (map[place][]checkpoints.Write, error) {
	path := `''::text`
	if h.has("checkpoint_writes.task_path") {
		path = "task_path"
	}
	query := `SELECT ns, id, task_id, ` + path + `, idx, channel, coalesce(type, ''), blob` + atPlaces("checkpoint_writes")
	writes := map[place][]checkpoints.Write{}
	_, err := collect(ctx, h.tx, func(row pgx.CollectableRow) (at place, err error) {
		var w checkpoints.Write
		if err = row.Scan(&at.Namespace, &at.ID, &w.TaskID, &w.TaskPath, &w.Index, &w.Channel, &w.Value.Type, &w.Value.Data); err == nil {
			w.Value, err = h.decrypt(w.Value)
			writes[at] = append(writes[at], w)
		}
		return at, err
	}, query, h.argsFor(places)...)
	for _, list := range writes {
		slices.SortFunc(list, inWriteOrder)
	}
	return writes, err
}

func (h *history) checkpoint(ctx context.Context, row savedCheckpoint) (checkpoints.Checkpoint, error) {
	// Python's saver keeps strings, numbers and booleans in the checkpoint itself. A blob goes before those.
	channels := map[string]checkpoints.Value{}
	for name, raw := range jsonx.AsObject(row.Body["channel_values"]) {
		channels[name] = checkpoints.Value{Type: "json", Data: raw}
	}
	for _, key := range row.blobKeys() {
		if value := h.blobs[key]; value.Type != "" {
			channels[key.Channel] = value
		}
	}
	delete(row.Body, "channel_values")
	err := h.adoptSends(ctx, row, channels)
	return checkpoints.Checkpoint{
		Namespace: row.Namespace, ID: row.ID, ParentID: row.ParentID, Channels: channels,
		Body: checkpoints.Value{Type: "json", Data: jsonx.Encode(row.Body)}, Metadata: jsonx.Encode(json.RawMessage(row.Metadata)),
	}, err
}

// adoptSends does what Python's saver does on reading: before its fourth format, a checkpoint left its Sends among its parent's writes.
// The Node worker does this itself.
func (h *history) adoptSends(ctx context.Context, row savedCheckpoint, channels map[string]checkpoints.Value) error {
	var format int
	if json.Unmarshal(row.Body["v"], &format) != nil || format >= 4 || row.ParentID == "" || strings.HasSuffix(row.Body.Text("ts"), "Z") {
		return nil // the graph will say what it makes of a checkpoint without a format
	}
	parent := place{row.Namespace, row.ParentID}
	writes, err := h.fetchWrites(ctx, []place{parent})
	sends := slices.DeleteFunc(writes[parent], func(w checkpoints.Write) bool { return w.Channel != sendsChannel })
	if err != nil || len(sends) == 0 {
		return err
	}
	const msgpackArray32 = 0xdd
	list := binary.BigEndian.AppendUint32([]byte{msgpackArray32}, uint32(len(sends))) // they fit in memory
	for _, send := range sends {
		if send.Value.Type != "msgpack" {
			return fault.New(fault.Unsuitable, "checkpoint %.200q has a Send that is stored as %.40q, not as msgpack", row.ID, send.Value.Type)
		}
		list = append(list, send.Value.Data...)
	}
	channels[sendsChannel] = checkpoints.Value{Type: "msgpack", Data: list}
	if versions := jsonx.AsObject(row.Body["channel_versions"]); len(versions) > 0 {
		// The saver's versions are padded, so the greatest text is the newest.
		versions[sendsChannel] = slices.MaxFunc(slices.Collect(maps.Values(versions)), slices.Compare)
		row.Body["channel_versions"] = versions.JSON()
	}
	return nil
}

// decrypt opens what EncryptedSerializer wrote with AES in its default mode, EAX: a nonce, a tag and the text.
func (d *database) decrypt(value checkpoints.Value) (checkpoints.Value, error) {
	const size = aes.BlockSize
	kind, cipher, encrypted := strings.Cut(value.Type, "+")
	if !encrypted {
		return value, nil
	}
	if cipher != "aes" || len(value.Data) < 2*size {
		return value, fault.New(fault.Unsuitable, "it is encrypted with %.40q, which Cairn cannot open", cipher)
	}
	block, err := aes.NewCipher(d.key)
	if err != nil {
		return value, fmt.Errorf("the source is encrypted: set CAIRN_IMPORT_AES_KEY to its key of 16, 24 or 32 bytes (%w)", err)
	}
	mode, err := eax.NewEAXWithNonceAndTagSize(block, size, size)
	if err != nil {
		return value, err
	}
	plain, err := mode.Open(nil, value.Data[:size], slices.Concat(value.Data[2*size:], value.Data[size:2*size]), nil)
	if err != nil {
		return value, fault.New(fault.Unsuitable, "it is damaged, or encrypted with another key: set CAIRN_IMPORT_AES_KEY to the source's")
	}
	return checkpoints.Value{Type: kind, Data: plain}, nil
}
