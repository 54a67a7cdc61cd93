package cli

import (
	"fmt"

	"github.com/s1q/s1q/engine/cpu"
	"github.com/s1q/s1q/engine/device"
)

// openDevice opens the device that the settings name. With auto it says which it took, and why.
func (a *app) openDevice() (device.Device, error) {
	asked, why := a.settings.Device, "as asked"
	if asked.Kind != "cpu" {
		gpu, err := a.openGPU()
		switch {
		case err == nil && asked.Kind == "auto":
			return a.logDevice(gpu, "a usable GPU was found"), nil
		case err == nil:
			return a.logDevice(gpu, why), nil
		case asked.Kind == "cuda":
			return nil, fmt.Errorf("the device %s is unusable: %w; s1q doctor says more, and --device cpu needs no GPU", asked, err)
		}
		why = "no usable GPU: " + err.Error()
	}
	return a.logDevice(cpu.New(a.settings.Threads), why), nil
}

func (a *app) logDevice(dev device.Device, why string) device.Device {
	a.log.Info().Str("device", dev.Info().Kind).Str("name", dev.Info().Name).Str("why", why).Msg("opened the device")
	return dev
}
