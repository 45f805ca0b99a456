package events

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/zstd"
)

// A stored batch is batchFormat, then a zstd frame of records. A record is a
// header, the name and the data.
const batchFormat = 1

const (
	flagStartsRun = 1 << iota
	flagEntry
)

// headerSize covers ID (8 bytes), previous ID (8), flags (1), the lengths of
// name (4) and data (4), and Unix milliseconds (8), all big-endian.
const headerSize = 33

// These fail only on bad options.
var (
	compressor, _   = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(logConcurrency))
	decompressor, _ = zstd.NewReader(nil)
)

var errTruncated = errors.New("a record is cut short")

// encodeBatch returns the stored form of events, and their size in memory.
func encodeBatch(events []Event) (encoded []byte, size int) {
	for i := range events {
		size += events[i].size()
	}
	records := make([]byte, 0, size)
	for _, e := range events {
		var flags byte
		if e.startsRun {
			flags |= flagStartsRun
		}
		if e.entry {
			flags |= flagEntry
		}
		records = binary.BigEndian.AppendUint64(records, uint64(e.ID))
		records = binary.BigEndian.AppendUint64(records, uint64(e.previous))
		records = append(records, flags)
		records = binary.BigEndian.AppendUint32(records, uint32(len(e.Name)))
		records = binary.BigEndian.AppendUint32(records, uint32(len(e.Data)))
		records = binary.BigEndian.AppendUint64(records, uint64(e.emitted.UnixMilli()))
		records = append(append(records, e.Name...), e.Data...)
	}
	return compressor.EncodeAll(records, []byte{batchFormat}), size
}

func decodeBatch(encoded []byte, attempt storedAttempt) ([]Event, error) {
	if len(encoded) == 0 || encoded[0] != batchFormat {
		return nil, errors.New("unknown format")
	}
	records, err := decompressor.DecodeAll(encoded[1:], nil)
	if err != nil {
		return nil, fmt.Errorf("decompress: %w", err)
	}
	var events []Event
	for len(records) > 0 {
		if len(records) < headerSize {
			return nil, errTruncated
		}
		nameEnd := headerSize + int(binary.BigEndian.Uint32(records[17:]))
		end := nameEnd + int(binary.BigEndian.Uint32(records[21:]))
		if len(records) < end {
			return nil, errTruncated
		}
		id := int64(binary.BigEndian.Uint64(records))
		events = append(events, Event{
			ID:        id,
			Run:       attempt.run,
			Name:      string(records[headerSize:nameEnd]),
			Data:      records[nameEnd:end:end],
			Closing:   betweenAttempts(id),
			previous:  int64(binary.BigEndian.Uint64(records[8:])),
			resumable: attempt.resumable,
			startsRun: records[16]&flagStartsRun != 0,
			entry:     records[16]&flagEntry != 0,
			emitted:   time.UnixMilli(int64(binary.BigEndian.Uint64(records[25:]))),
		})
		records = records[end:]
	}
	return events, nil
}
