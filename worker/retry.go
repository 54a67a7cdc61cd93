package worker

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// retry repeats a request to the broker until it succeeds, the job is found at fault, or the time is up.
func retry(ctx context.Context, limit time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return persist(ctx, request)
}

// persist is retry without a limit of its own.
func persist(ctx context.Context, request func(context.Context) error) error {
	var last error
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMaxInterval(500*time.Millisecond),
		backoff.WithMaxElapsedTime(0)) // the library would otherwise stop after 15 minutes
	_ = backoff.Retry(func() error { // its error would be the context's, which says less than the last request's
		if last = request(ctx); isRefusal(last) {
			return nil
		}
		return last
	}, backoff.WithContext(pace, ctx))
	return last
}
