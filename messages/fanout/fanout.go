// Package fanout works on a stream concurrently and keeps its order. It is not a public API.
package fanout

import (
	"context"
	"iter"
	"sync"
)

// lookAhead is how many finished outputs for each running call may wait behind
// a slow one. It bounds memory without letting one slow call idle the others.
const lookAhead = 4

// Map yields work's output for each input, in order, with at most concurrency
// calls running. It reads inputs on another goroutine, and no more of them once
// ctx has ended. Nothing that it started is still running when the loop is over.
func Map[In, Out any](ctx context.Context, inputs iter.Seq[In], concurrency int, work func(context.Context, In) Out) iter.Seq[Out] {
	concurrency = max(concurrency, 1)
	return func(yield func(Out) bool) {
		ctx, cancel := context.WithCancel(ctx)
		outputs := make(chan chan Out, lookAhead*concurrency)
		running := make(chan struct{}, concurrency)
		var calls sync.WaitGroup
		go func() {
			defer close(outputs)
			for input := range inputs {
				running <- struct{}{}
				output := make(chan Out, 1)
				calls.Go(func() {
					output <- work(ctx, input)
					<-running
				})
				if outputs <- output; ctx.Err() != nil {
					return
				}
			}
		}()
		defer func() {
			cancel()
			for output := range outputs {
				<-output
			}
			calls.Wait()
		}()
		for output := range outputs {
			if !yield(<-output) {
				return
			}
		}
	}
}
