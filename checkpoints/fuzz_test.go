package checkpoints

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"
)

func FuzzLedger(f *testing.F) {
	s := newSealer()
	seed := &ledger{seq: 9, previous: 2, listed: []Record{{Seq: 3, Kind: KindCheckpoint, Retired: 8}, {Seq: 5, Kind: KindWrites}}, setAside: []int64{3}}
	f.Add(must(s.open(s.sealLedger(seed))))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, ok := parseLedger(9, data)
		if !ok {
			return
		}
		if second, err := s.openLedger(s.sealLedger(first)); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v reads back as %+v, %v", first, second, err)
		}
	})
}

// FuzzRecord puts a valid seal on arbitrary bytes, so that they reach the decompressor and each kind's decoder.
func FuzzRecord(f *testing.F) {
	s := newSealer()
	whole := &content{seq: 1, data: bytes.Repeat([]byte("pay 100"), 50)}
	whole.hash = s.hash(whole.data)
	base := s.sealValue(whole, nil, nil)
	for _, data := range [][]byte{base.Data, s.sealState(storedState{ref{seq: 1}, 2}), s.sealLedger(&ledger{previous: 1}).Data} {
		f.Add(data[:len(data)-len(digest{})], int64(1))
	}
	f.Fuzz(func(t *testing.T, data []byte, baseSeq int64) {
		sealed := func(record Record) Record {
			sum := s.hash(fieldsOf(record), data)
			record.Data = slices.Concat(data, sum[:])
			return record
		}
		_, stateErr := s.openState(sealed(Record{Kind: kindStateRef}).Data)
		_, ledgerErr := s.openLedger(sealed(Record{Kind: KindLedger}))
		values := &valueSet{sealer: s, links: map[int64]*link{1: {Record: base}, 2: {Record: sealed(Record{Kind: KindValue, Seq: 2, Base: baseSeq})}}}
		value, valueErr := values.build(2)
		if valueErr == nil && value.hash != s.hash(value.data) {
			t.Errorf("a value was built that does not match its hash")
		}
		if len(data) >= headerSize && (data[0] != formatVersion || data[1] > flagCompressed) {
			return // another format, or an encrypted record
		}
		checkpointErr, writesErr := s.decode(&entry{Record: sealed(Record{Kind: KindCheckpoint})}), s.decode(&entry{Record: sealed(Record{Kind: KindWrites})})
		for _, err := range []error{stateErr, ledgerErr, valueErr, checkpointErr, writesErr} {
			if err != nil && !errors.Is(err, ErrDamaged) {
				t.Errorf("%v is not reported as damage", err)
			}
		}
	})
}
