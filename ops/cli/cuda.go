package cli

import (
	"errors"

	"github.com/s1q/s1q/engine/device"
)

func (a *app) openGPU() (device.Device, error) {
	return nil, errors.New("this build has no CUDA device")
}
