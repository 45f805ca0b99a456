package checkpoints

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	formatVersion = 1
	headerSize    = 2

	flagCompressed = 1 << 0

	// maxPayload leaves room for the longest value, and stays below PostgreSQL's limit.
	maxPayload = 768 << 20
	// Above this, the dictionary gains nothing and a long window gains much.
	smallPayload = 32 << 10
)

type digest = [sha256.Size]byte

// sealer turns payloads into records' data and back. All that is stored passes
// through it. Its coders are large, so they are made on first use.
type sealer struct {
	small, large func() *zstd.Encoder
	decoder      func() *zstd.Decoder
}

func newSealer() *sealer {
	encoder := func(options ...zstd.EOption) func() *zstd.Encoder {
		options = append(options, zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true), zstd.WithAllLitEntropyCompression(true))
		return sync.OnceValue(func() *zstd.Encoder { return must(zstd.NewWriter(nil, options...)) })
	}
	return &sealer{
		// At a higher level, resetting the dictionary's tables costs more than compressing a record.
		small: encoder(zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2),
			zstd.WithWindowSize(2*smallPayload), zstd.WithEncoderDictRaw(dictionaryID, []byte(dictionary))),
		large: encoder(zstd.WithEncoderConcurrency(2)),
		decoder: sync.OnceValue(func() *zstd.Decoder {
			return must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxPayload), zstd.WithDecoderDictRaw(dictionaryID, []byte(dictionary))))
		}),
	}
}

// must is for constructors that fail only on wrong options.
func must[T any](made T, err error) T {
	if err != nil {
		panic(err)
	}
	return made
}

// seal returns record with payload as its data, bound to its other fields.
func (s *sealer) seal(record Record, payload []byte) Record {
	encoder := s.small
	if len(payload) > smallPayload {
		encoder = s.large
	}
	data := encoder().EncodeAll(payload, []byte{formatVersion, flagCompressed})
	if len(data)-headerSize >= len(payload) {
		data = append(append(data[:0], formatVersion, 0), payload...)
	}
	// Encryption belongs here, on data[headerSize:], under a flag of its own.
	sum := s.hash(fieldsOf(record), data)
	data = append(data, sum[:]...)
	record.Data, record.DataSize = data, len(data)
	return record
}

// open checks a record and returns its payload.
func (s *sealer) open(record Record) ([]byte, error) {
	end := len(record.Data) - sha256.Size
	if end < headerSize {
		return nil, damage("%s is cut short", record.label())
	}
	data := record.Data[:end:end]
	if sum := s.hash(fieldsOf(record), data); !bytes.Equal(sum[:], record.Data[end:]) {
		return nil, damage("%s does not match its hash", record.label())
	}
	version, flags, payload := data[0], data[1], data[headerSize:]
	if version != formatVersion || flags&^flagCompressed != 0 {
		return nil, fmt.Errorf("%s has format %d with flags %#x, which this Cairn cannot read: upgrade Cairn", record.label(), version, flags)
	}
	if flags&flagCompressed == 0 {
		return payload, nil
	}
	payload, err := s.decoder().DecodeAll(payload, nil)
	if err != nil {
		return nil, damage("%s does not decompress: %v", record.label(), err)
	}
	return payload, nil
}

// hash makes every digest that is stored.
func (*sealer) hash(parts ...[]byte) (sum digest) {
	hasher := sha256.New()
	for _, part := range parts {
		hasher.Write(part)
	}
	hasher.Sum(sum[:0])
	return sum
}

// fieldsOf leaves out the thread, so that a copy needs no new hashes.
func fieldsOf(r Record) []byte {
	out := make([]byte, 0, 88)
	for _, number := range [...]int64{int64(r.Kind), r.Seq, r.Retired, r.Base, int64(r.Size)} {
		out = binary.BigEndian.AppendUint64(out, uint64(number))
	}
	return append(append(append(out, r.Run[:]...), r.Namespace[:]...), r.Checkpoint[:]...)
}

func (r Record) label() string {
	switch r.Kind {
	case KindValue:
		return fmt.Sprintf("value %d", r.Seq)
	case KindWrites:
		return fmt.Sprintf("record %d of task writes", r.Seq)
	case kindStateRef:
		return "its reference"
	default:
		return fmt.Sprintf("record %d", r.Seq)
	}
}

func damage(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// reread repeats a read that found damage until it finds the same damage twice:
// a sweep between two of its queries makes values seem to be missing.
func reread[T any](read func() (T, error)) (T, error) {
	const mostReads = 8
	previous := ""
	for reads := 1; ; reads++ {
		result, err := read()
		if !errors.Is(err, ErrDamaged) || err.Error() == previous || reads == mostReads {
			return result, err
		}
		previous = err.Error()
	}
}
