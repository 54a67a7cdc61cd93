package fanout_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/s1q/s1q/messages/fanout"
)

func counting(taken *atomic.Int64) func(func(int) bool) {
	return func(yield func(int) bool) {
		for i := 0; yield(i); i++ {
			taken.Add(1)
		}
	}
}

func TestOutputsKeepTheirOrderAndCallsTheirBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seconds := []int{5, 1, 1, 1, 1, 1, 3, 2}
		began := time.Now()
		got := slices.Collect(fanout.Map(t.Context(), slices.Values(seconds), 2, func(_ context.Context, n int) int {
			time.Sleep(time.Duration(n) * time.Second)
			return n
		}))
		// Three at a time would take 5 s, and waiting for the slow first one 9 s or more.
		if took := time.Since(began); !slices.Equal(got, seconds) || took != 8*time.Second {
			t.Errorf("got %v after %v", got, took)
		}
	})
}

// synctest fails a test that leaves a goroutine behind.
func TestReadingAheadIsBoundedAndBreakStopsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var taken atomic.Int64
		for range fanout.Map(t.Context(), counting(&taken), 3, func(ctx context.Context, n int) int {
			if n == 2 {
				<-ctx.Done()
			}
			return n
		}) {
			synctest.Wait()
			break
		}
		if n := taken.Load(); n < 3 || n > 15 {
			t.Errorf("took %d inputs", n)
		}
	})
}

func TestAnEndedContextEndsAnEndlessInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	outputs := 0
	for range fanout.Map(ctx, counting(new(atomic.Int64)), 1, func(_ context.Context, n int) int { return n }) {
		cancel()
		if outputs++; outputs > 10 {
			t.Fatal("it goes on")
		}
	}
}
