// Package archive moves threads, and what else a deployment keeps, in and out as one stream. docs/archives.md specifies it.
package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
)

// MediaType is an archive's Content-Type.
const MediaType = "application/vnd.cairn.archive"

const (
	magic         = "CAIRNARC"
	formatVersion = 1
	flagEncrypted = 1

	frameHeadSize = 5
	largestFrame  = 1 << 30
)

// kind says what a frame holds.
type kind byte

const (
	kindHeader    kind = 'H'
	kindThread    kind = 'T'
	kindRecord    kind = 'C'
	kindRun       kind = 'R'
	kindThreadEnd kind = 'E'
	// kindVoid takes back a thread that changed while it was being written.
	kindVoid      kind = 'V'
	kindAssistant kind = 'A'
	kindCron      kind = 'K'
	kindItem      kind = 'S'
	kindEnd       kind = 'Z'
)

type frame struct {
	kind kind
	body []byte
}

// chain is the checksum of all the frames so far.
type chain [sha256.Size]byte

func (c *chain) add(head, body []byte) {
	hasher := sha256.New()
	hasher.Write(c[:])
	hasher.Write(head)
	hasher.Write(body)
	hasher.Sum(c[:0])
}

// binding is the associated data of an encrypted frame, which keeps the frame from being moved.
func (c *chain) binding(k kind) []byte { return append(c[:len(c):len(c)], byte(k)) }

type writer struct {
	out  *bufio.Writer
	keys *keyring.Keyring
	sum  chain
}

// newWriter sends out nothing until it has buffer bytes, or is closed.
func newWriter(out io.Writer, keys *keyring.Keyring, buffer int) *writer {
	start := append([]byte(magic), formatVersion, 0)
	if keys.Encrypts() {
		start[len(start)-1] = flagEncrypted
	}
	w := &writer{out: bufio.NewWriterSize(out, buffer), keys: keys, sum: sha256.Sum256(start)}
	_, _ = w.out.Write(start) // a bufio.Writer repeats its first error
	return w
}

func (w *writer) write(k kind, body []byte) error {
	if w.keys.Encrypts() {
		body = w.keys.Encrypt(nil, body, w.sum.binding(k))
	}
	if len(body) > largestFrame {
		return fmt.Errorf("a part of %d bytes is too large for an archive", len(body))
	}
	head := binary.BigEndian.AppendUint32([]byte{byte(k)}, uint32(len(body)))
	w.sum.add(head, body)
	_, _ = w.out.Write(head)
	_, _ = w.out.Write(body)
	return written(w.out.Write(w.sum[:]))
}

// written wraps an error of the output without its type, so that a client's lost connection is not taken for the database's.
func written(_ int, err error) error {
	if err != nil {
		return errors.New("write the archive: " + err.Error())
	}
	return nil
}

func (w *writer) writeJSON(k kind, part any) error { return w.write(k, jsonx.Encode(part)) }

func (w *writer) close() error {
	if err := w.write(kindEnd, nil); err != nil {
		return err
	}
	return written(0, w.out.Flush())
}

func invalid(format string, args ...any) error {
	return fault.New(fault.Invalid, "archive: %s", fmt.Sprintf(format, args...))
}

// reader returns only frames that are intact and in their place.
type reader struct {
	in        *bufio.Reader
	keys      *keyring.Keyring
	encrypted bool
	sum       chain
	offset    int64
	previous  kind
	// checkJSON, if set, sees threads and runs before they are parsed.
	checkJSON func([]byte) error
}

func newReader(in io.Reader, keys *keyring.Keyring) (*reader, error) {
	r := &reader{in: bufio.NewReader(in), keys: keys}
	start, err := r.take(len(magic) + 2)
	if !bytes.HasPrefix([]byte(magic), start[:min(len(start), len(magic))]) {
		return nil, invalid("it is not an archive of Cairn's, which begins with %s", magic)
	} else if err != nil {
		return nil, err
	}
	version, flags := start[len(magic)], start[len(magic)+1]
	if version != formatVersion || flags&^flagEncrypted != 0 {
		return nil, invalid("it has format %d with flags %#x, which this Cairn cannot read: it was altered, or needs a newer Cairn", version, flags)
	}
	r.encrypted, r.sum = flags == flagEncrypted, sha256.Sum256(start)
	return r, nil
}

// take reads that many bytes. It allocates as they arrive, because the length in a damaged archive can be anything.
func (r *reader) take(size int) ([]byte, error) {
	data := make([]byte, 0, min(size, 64<<10))
	for len(data) < size {
		if len(data) == cap(data) {
			data = slices.Grow(data, min(len(data), size-len(data)))
		}
		count, err := io.ReadFull(r.in, data[len(data):min(cap(data), size)])
		data, r.offset = data[:len(data)+count], r.offset+int64(count)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return data, invalid("it ends too soon, at byte %d: it is truncated or altered", r.offset)
		} else if err != nil {
			return data, err
		}
	}
	return data, nil
}

// next must not be called after kindEnd, which it returns only if nothing follows.
func (r *reader) next() (frame, error) {
	at := r.offset
	head, err := r.take(frameHeadSize)
	if err != nil {
		return frame{}, err
	}
	size := int(binary.BigEndian.Uint32(head[1:]))
	if size > largestFrame {
		return frame{}, invalid("the part at byte %d was altered: it has an impossible length", at)
	}
	rest, err := r.take(size + sha256.Size)
	if err != nil {
		return frame{}, err
	}
	f := frame{kind(head[0]), rest[:size:size]}
	binding := r.sum.binding(f.kind)
	if r.sum.add(head, f.body); !bytes.Equal(r.sum[:], rest[size:]) {
		return frame{}, invalid("the part at byte %d was altered: it does not match its checksum", at)
	}
	if r.encrypted {
		if f.body, err = r.keys.Decrypt(f.body, binding); errors.Is(err, keyring.ErrAltered) {
			return frame{}, invalid("the part at byte %d: %v", at, err)
		} else if err != nil {
			return frame{}, err
		}
	}
	if !mayFollow(r.previous, f.kind) {
		return frame{}, invalid("the part at byte %d, of kind %q, is unknown or out of place", at, f.kind)
	}
	if r.checkJSON != nil && (f.kind == kindThread || f.kind == kindRun) {
		if err := r.checkJSON(f.body); err != nil {
			return frame{}, err
		}
	}
	r.previous = f.kind
	if f.kind == kindEnd {
		if _, err := r.in.ReadByte(); err == nil {
			return frame{}, invalid("more follows its end, at byte %d", r.offset)
		} else if !errors.Is(err, io.EOF) {
			return frame{}, err
		}
	}
	return f, nil
}

func mayFollow(previous, next kind) bool {
	switch previous { // the others end a whole part
	case 0:
		return next == kindHeader
	case kindThread, kindRecord, kindRun:
		return slices.Contains([]kind{kindRecord, kindRun, kindThreadEnd, kindVoid}, next)
	default:
		return slices.Contains([]kind{kindThread, kindAssistant, kindCron, kindItem, kindEnd}, next)
	}
}

// Check reads an archive to its end, and says whether it is whole and unaltered.
func Check(in io.Reader, keys *keyring.Keyring) error {
	r, err := newReader(in, keys)
	for f := (frame{}); err == nil && f.kind != kindEnd; {
		f, err = r.next()
	}
	return err
}

func parse[T any](f frame) (part T, err error) {
	if !utf8.Valid(f.body) || !json.Valid(f.body) {
		return part, invalid("a part of kind %q is not JSON", f.kind)
	}
	if err := json.Unmarshal(jsonx.ReplaceLoneSurrogates(f.body), &part); err != nil {
		return part, invalid("a part of kind %q is malformed: %.200s", f.kind, err)
	}
	return part, nil
}

// recordFields comes before a record's data, big-endian.
type recordFields struct {
	Kind, Seq, Retired, Base, Size int64
	Run, Namespace, Checkpoint     [16]byte
}

func encodeRecord(r checkpoints.Record) []byte {
	fields, _ := binary.Append(nil, binary.BigEndian, recordFields{int64(r.Kind), r.Seq, r.Retired, r.Base, int64(r.Size), r.Run, r.Namespace, r.Checkpoint})
	return append(fields, r.Data...)
}

func parseRecord(f frame) (checkpoints.Record, error) {
	var r recordFields
	size, err := binary.Decode(f.body, binary.BigEndian, &r)
	if err != nil || r.Kind != int64(checkpoints.Kind(r.Kind)) {
		return checkpoints.Record{}, invalid("a record is malformed")
	}
	return checkpoints.Record{
		Kind: checkpoints.Kind(r.Kind), Seq: r.Seq, Retired: r.Retired, Base: r.Base, Size: int(r.Size),
		Run: r.Run, Namespace: r.Namespace, Checkpoint: r.Checkpoint, Data: f.body[size:],
	}, nil
}
