package checkpoints

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/cairn-server/cairn/internal/keyring"
)

const (
	formatVersion = 1
	headerSize    = 2

	flagCompressed = 1 << 0
	flagEncrypted  = 1 << 1

	// maxPayload leaves room for the longest value, and stays below PostgreSQL's limit.
	maxPayload = 768 << 20
	// Above this size, the dictionary no longer helps and a long window helps a lot.
	smallPayload = 32 << 10
)

type digest = [sha256.Size]byte

// sealer turns payloads into the data of records and back. Everything that is stored passes through
// it. Its compressors are large, so they are made on first use.
type sealer struct {
	small, large func() *zstd.Encoder
	decoder      func() *zstd.Decoder
	keys         *keyring.Keyring
}

// Option changes how a Saver stores records.
type Option func(*sealer)

// WithKeys encrypts new records, if keys encrypt, and reads those under any of them.
func WithKeys(keys *keyring.Keyring) Option { return func(s *sealer) { s.keys = keys } }

func newSealer(options ...Option) *sealer {
	encoder := func(options ...zstd.EOption) func() *zstd.Encoder {
		options = append(options, zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true), zstd.WithAllLitEntropyCompression(true))
		return sync.OnceValue(func() *zstd.Encoder { return must(zstd.NewWriter(nil, options...)) })
	}
	s := &sealer{
		// At a higher level, resetting the dictionary's tables costs more than compressing a record.
		small: encoder(zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2),
			zstd.WithWindowSize(2*smallPayload), zstd.WithEncoderDictRaw(dictionaryID, []byte(dictionary))),
		large: encoder(zstd.WithEncoderConcurrency(2)),
		decoder: sync.OnceValue(func() *zstd.Decoder {
			return must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxPayload), zstd.WithDecoderDictRaw(dictionaryID, []byte(dictionary))))
		}),
	}
	for _, option := range options {
		option(s)
	}
	return s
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
	return wrap(s.keys, record, data)
}

// wrap encrypts plain, which is a header and a payload that may be compressed, and appends a hash.
// The hash covers the ciphertext and needs no key, so damage is never confused with a wrong key.
func wrap(keys *keyring.Keyring, record Record, plain []byte) Record {
	data := plain
	if keys.Encrypts() {
		header := []byte{plain[0], plain[1] | flagEncrypted}
		data = keys.Encrypt(header, plain[headerSize:], append(fieldsOf(record), header...))
	}
	sum := hashOf(fieldsOf(record), data)
	data = append(data, sum[:]...)
	record.Data, record.DataSize = data, len(data)
	return record
}

// unwrap checks a record and undoes wrap.
func unwrap(keys *keyring.Keyring, record Record) ([]byte, error) {
	end := len(record.Data) - sha256.Size
	if end < headerSize {
		return nil, damage("%s is cut short", record.label())
	}
	data := record.Data[:end:end]
	if sum := hashOf(fieldsOf(record), data); !bytes.Equal(sum[:], record.Data[end:]) {
		return nil, damage("%s does not match its hash", record.label())
	}
	version, flags := data[0], data[1]
	if version != formatVersion || flags&^(flagCompressed|flagEncrypted) != 0 {
		return nil, fmt.Errorf("%s has format %d with flags %#x, which this Cairn cannot read: upgrade Cairn", record.label(), version, flags)
	}
	if flags&flagEncrypted == 0 {
		return data, nil
	}
	payload, err := keys.Decrypt(data[headerSize:], append(fieldsOf(record), version, flags))
	if errors.Is(err, keyring.ErrAltered) {
		return nil, damage("%s: %v", record.label(), err)
	} else if err != nil {
		return nil, err
	}
	return append([]byte{version, flags &^ flagEncrypted}, payload...), nil
}

// keyID returns the id of the key that a record says it is encrypted with, or "".
func (r Record) keyID() string {
	if len(r.Data) < headerSize || r.Data[1]&flagEncrypted == 0 {
		return ""
	}
	return keyring.IDOf(r.Data[headerSize:])
}

// open checks a record and returns its payload.
func (s *sealer) open(record Record) ([]byte, error) {
	plain, err := unwrap(s.keys, record)
	if err != nil {
		return nil, err
	}
	if plain[1]&flagCompressed == 0 {
		return plain[headerSize:], nil
	}
	payload, err := s.decoder().DecodeAll(plain[headerSize:], nil)
	if err != nil {
		return nil, damage("%s does not decompress: %v", record.label(), err)
	}
	return payload, nil
}

// hash makes the digests of content. They are stored only inside payloads, and so are encrypted with them.
func (*sealer) hash(parts ...[]byte) digest { return hashOf(parts...) }

func hashOf(parts ...[]byte) (sum digest) {
	hasher := sha256.New()
	for _, part := range parts {
		hasher.Write(part)
	}
	hasher.Sum(sum[:0])
	return sum
}

// fieldsOf encodes the fields that a record's hash covers. It leaves out the thread, so that a copy
// needs no new hashes.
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
	case KindLedger:
		return fmt.Sprintf("ledger %d", r.Seq)
	case kindStateRef:
		return "its reference"
	default:
		return fmt.Sprintf("record %d", r.Seq)
	}
}

func damage(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// retryOnDamage repeats a read that found damage until it finds the same damage twice. A sweep
// between two of its queries can make values seem to be missing.
func retryOnDamage[T any](read func() (T, error)) (T, error) {
	const maxReads = 8
	previous := ""
	for reads := 1; ; reads++ {
		result, err := read()
		if !errors.Is(err, ErrDamaged) || err.Error() == previous || reads == maxReads {
			return result, err
		}
		previous = err.Error()
	}
}
