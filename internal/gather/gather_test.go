package gather

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		blocked time.Duration
		failure error
		groups  []int
		alone   int
	}{
		"gathered":              {maxWait / 2, nil, []int{8}, maxConcurrent},
		"the group fails":       {maxWait / 2, errors.New("refused"), []int{8}, maxConcurrent + 8},
		"the first are blocked": {time.Hour, nil, nil, maxConcurrent + 8},
	} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var groups []int
			alone := 0
			calls := Calls[int, int]{
				Alone: func(_ context.Context, in int) (int, error) {
					if in < maxConcurrent {
						time.Sleep(tc.blocked)
					}
					mu.Lock()
					defer mu.Unlock()
					alone++
					return -in, nil
				},
				Together: func(_ context.Context, ins []int) (outs []int, _ error) {
					groups = append(groups, len(ins))
					for _, in := range ins {
						outs = append(outs, -in)
					}
					return outs, tc.failure
				},
			}
			var wg sync.WaitGroup
			for in := range maxConcurrent + 8 {
				wg.Go(func() {
					began := time.Now()
					out, err := calls.Do(t.Context(), in)
					if out != -in || err != nil || in >= maxConcurrent && time.Since(began) > maxWait {
						t.Errorf("%s: call %d = %d, %v after %v", name, in, out, err, time.Since(began))
					}
				})
				synctest.Wait()
			}
			left, leave := context.WithCancel(t.Context())
			leave()
			if _, err := calls.Do(left, 99); !errors.Is(err, context.Canceled) {
				t.Errorf("%s: a caller that has left got %v", name, err)
			}
			wg.Wait()
			synctest.Wait()
			if !slices.Equal(groups, tc.groups) || alone != tc.alone || calls.running != 0 {
				t.Errorf("%s: groups %v, %d alone, %d still running", name, groups, alone, calls.running)
			}
		})
	}
}
