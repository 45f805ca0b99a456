package conformance

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-server/cairn/checkpoints"
)

func recordsOutgrowSixteenMegabytes(t *thread) {
	file := bytes.Repeat(t.noise(1<<20+1), 17)
	record := checkpoints.Record{Seq: 1<<32 | 1, Kind: checkpoints.KindValue, Size: len(file), Data: file, DataSize: len(file)}
	claim := checkpoints.Claim{Thread: t.key, Epoch: 1}
	t.ok(t.Claim(t.key, 1))
	for range 2 {
		fenced, err := t.Backend.Commit(t.Context(), []checkpoints.Batch{{Claim: claim, Records: []checkpoints.Record{record}}})
		t.ok(err)
		t.equal("fenced", fenced, []bool{false})
	}
	t.ok(t.Backend.Copy(t.Context(), t.key, 2, 2<<32))
	chain, err := t.Backend.Chains(t.Context(), 2, []int64{record.Seq})
	t.ok(err)
	t.equal("the copy", chain, []checkpoints.Record{record})
	t.equal("usage", t.usage(), checkpoints.Usage{Values: 1, ValueBytes: int64(len(file)), ContentBytes: int64(len(file))})

	record.Data, record.DataSize = file[5:2<<20+5], 2<<20
	t.ok(t.Backend.Sweep(t.Context(), claim, nil, []checkpoints.Record{record}))
	t.equal("replaced by a shorter one", t.records(), []checkpoints.Record{record})
}

// readsSeeOneMoment commits and sweeps so that the thread always has whole generations of records, all with the same data.
func readsSeeOneMoment(t *thread) {
	const rounds, width = 15, 150
	claim := checkpoints.Claim{Thread: t.key, Epoch: 1}
	t.ok(t.Claim(t.key, 1))
	generation := func(from, count int64, mark byte) (records []checkpoints.Record, seqs []int64) {
		for seq := 1<<32 + from; seq < 1<<32+from+count; seq++ {
			records = append(records, checkpoints.Record{Seq: seq, Kind: checkpoints.KindValue, Data: []byte{mark}})
			seqs = append(seqs, seq)
		}
		return records, seqs
	}
	group, ctx := errgroup.WithContext(t.Context())
	done := make(chan struct{})
	group.Go(func() error {
		defer close(done)
		var older []int64
		for round := range int64(rounds) {
			added, seqs := generation(round*width, width, byte(round))
			if _, err := t.Backend.Commit(ctx, []checkpoints.Batch{{Claim: claim, Records: added}}); err != nil {
				return err
			}
			replaced, _ := generation(round*width, width, byte(round+1))
			if err := t.Backend.Sweep(ctx, claim, older, replaced); err != nil {
				return err
			}
			older = seqs
		}
		return nil
	})
	group.Go(func() error {
		for seen := 0; ; {
			select {
			case <-done:
				return nil
			default:
			}
			records, err := t.Backend.Find(ctx, t.key, checkpoints.Filter{})
			if err != nil {
				return err
			}
			if len(records)%width != 0 || len(records) > 2*width || len(records) == 0 && seen > 0 {
				return fmt.Errorf("a read saw %d records, which there never were", len(records))
			}
			for _, record := range records {
				seen++
				if record.Data[0] != records[0].Data[0] {
					return errors.New("a read saw records from before a sweep and after it")
				}
			}
		}
	})
	t.ok(group.Wait())
}
