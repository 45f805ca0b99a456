package checkpoints

import (
	"context"
	"fmt"
	"math"
)

// storage is the Saver over a Backend.
type storage struct {
	backend   Backend
	sealer    *sealer
	committer *committer
	cache     *cache
}

// New returns a Saver that keeps its records in backend. It needs no closing:
// goroutines run only while there is something to commit.
func New(backend Backend, options ...Option) Saver {
	return &storage{backend: backend, sealer: newSealer(options...), committer: &committer{backend: backend}, cache: &cache{}}
}

// forContext returns the storage whose new records are encrypted as ctx asks.
func (s *storage) forContext(ctx context.Context) (*storage, error) {
	keyed := *s
	keyed.sealer = new(*s.sealer)
	var err error
	keyed.sealer.keys, err = s.sealer.keys.For(ctx)
	return &keyed, err
}

func (s *storage) Reader(thread int64) Reader { return reader{storage: s, thread: thread} }

func (s *storage) Writer(ctx context.Context, claim Claim) (Writer, error) {
	if claim.Epoch < 0 || claim.Epoch >= math.MaxInt32 {
		return nil, fmt.Errorf("write checkpoints: epoch %d is out of range", claim.Epoch)
	}
	s, err := s.forClaim(claim).forContext(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.backend.Fence(ctx, claim); err != nil {
		return nil, err
	}
	return &writer{
		reader: reader{storage: s, thread: claim.Thread, memory: &memory{}, ledgerCache: newLedgerCache(claim)},
		claim:  claim,
		queue:  s.committer.newQueue(claim),
		seq:    FirstSeq(claim.Epoch),
	}, nil
}

func (s *storage) Delete(ctx context.Context, threads []int64) error {
	if err := s.backend.Delete(ctx, threads); err != nil {
		return fmt.Errorf("delete checkpoints: %w", err)
	}
	return nil
}

func (s *storage) Usage(ctx context.Context, thread int64) (Usage, error) {
	usage, err := s.backend.Usage(ctx, thread)
	if err != nil {
		return Usage{}, fmt.Errorf("measure checkpoints: %w", err)
	}
	ledgers, err := reader{storage: s, thread: thread}.find(ctx, Filter{Kinds: []Kind{KindLedger}, WithoutData: true})
	for _, record := range ledgers {
		usage.CheckpointBytes += int64(record.DataSize)
	}
	return usage, err
}

func (s *storage) Copy(ctx context.Context, from, to, epoch int64, state StateRef, latestOnly bool) (err error) {
	below := FirstSeq(epoch + 1)
	if latestOnly {
		if s, err = s.forContext(ctx); err != nil {
			return err
		}
		var records []Record
		source := reader{storage: s, thread: from, expected: s.ledgerOf(state)}
		if records, err = retryOnDamage(func() ([]Record, error) { return source.latest(ctx, below, state) }); err == nil {
			err = s.backend.Fill(ctx, to, records)
		}
	} else if err = s.backend.Copy(ctx, from, to, below); err == nil {
		// A sweep since the caller read the source's row may have removed its state.
		if _, err = s.Reader(to).State(ctx, state); err == nil {
			err = reader{storage: s, thread: to}.requireLedger(ctx, s.ledgerOf(state))
		}
	}
	if err != nil {
		return fmt.Errorf("copy checkpoints: %w", err)
	}
	return nil
}
