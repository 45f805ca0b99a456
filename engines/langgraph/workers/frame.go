package workers

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// maxPart is PostgreSQL's limit on a value, and so on anything worth sending.
const maxPart = 1 << 30

// A frame is the length of a JSON header as four big-endian bytes, the header,
// and the blobs whose sizes it lists.
type frame struct {
	// Args comes first, for encode to find.
	Args json.RawMessage `json:"args,omitempty"`
	// ID is set on a request that wants a reply, and Re on that reply.
	ID int64 `json:"id,omitempty"`
	Re int64 `json:"re,omitempty"`
	// Call is the id of the server's request that this frame is part of.
	Call  int64           `json:"call,omitempty"`
	Op    Op              `json:"op,omitempty"`
	Error json.RawMessage `json:"error,omitempty"`
	Sizes []int           `json:"sizes,omitempty"`

	blobs [][]byte
}

func (f frame) encode() net.Buffers {
	for _, blob := range f.blobs {
		f.Sizes = append(f.Sizes, len(blob))
	}
	// The arguments may hold a large input. So the header is encoded with a placeholder, and they are sent in its place without being copied.
	const opening, placeholder = `{"args":`, "0"
	args := f.Args
	if len(args) > 0 {
		f.Args = json.RawMessage(placeholder)
	}
	header := jsonx.Encode(f)
	var rest []byte
	if len(args) > 0 {
		header, rest = header[:len(opening)], header[len(opening)+len(placeholder):]
	}
	size := binary.BigEndian.AppendUint32(nil, uint32(len(header)+len(args)+len(rest)))
	return append(net.Buffers{size, header, args, rest}, f.blobs...)
}

func readFrame(in *bufio.Reader) (f frame, err error) {
	var prefix [4]byte
	if _, err := io.ReadFull(in, prefix[:]); err != nil {
		return f, err
	}
	header, err := readPart(in, int(binary.BigEndian.Uint32(prefix[:])))
	if err != nil {
		return f, err
	}
	if err := json.Unmarshal(header, &f); err != nil {
		return f, fmt.Errorf("read a frame's header: %w", err)
	}
	f.blobs = make([][]byte, len(f.Sizes))
	for i, size := range f.Sizes {
		if f.blobs[i], err = readPart(in, size); err != nil {
			return f, err
		}
	}
	f.Sizes = nil
	return f, nil
}

// readPart allocates a large part only once its first 4 MiB have arrived, so that a garbled size costs little memory.
func readPart(in io.Reader, size int) ([]byte, error) {
	if size < 0 || size > maxPart {
		return nil, fmt.Errorf("a frame's part of %d bytes is over the limit of %d", size, maxPart)
	}
	head := make([]byte, min(size, 4<<20))
	if _, err := io.ReadFull(in, head); err != nil || len(head) == size {
		return head, err
	}
	part := make([]byte, size)
	_, err := io.ReadFull(in, part[copy(part, head):])
	return part, err
}
