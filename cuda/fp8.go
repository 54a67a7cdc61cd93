//go:build cgo && linux

package cuda

import (
	"errors"
	"fmt"
)

func checkFP8(card string, major, minor int) error {
	if major < 9 && minor < 9 {
		return fmt.Errorf("%s has compute capability %d.%d, and FP8 came with 8.9", card, major, minor)
	}
	return errors.New("this build has no FP8 kernels")
}
