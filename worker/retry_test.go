package worker

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetryingLastsAsLongAsItIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mended := time.Now().Add(time.Hour)
		err := retry(t.Context(), 2*time.Hour, func(context.Context) error {
			if time.Now().Before(mended) {
				return errors.New("the disk is full")
			}
			return nil
		})
		if err != nil {
			t.Errorf("gave up with %s to go: %v", time.Until(mended), err)
		}
	})
}
