//go:build !linux && !darwin

package recording

import "math"

func freeBytes(string) int64 { return math.MaxInt64 }
