//go:build !linux

package cpu

// Go takes large blocks fresh from the system, so these too are untouched until they are written.
func mapMemory(bytes int) ([]byte, error) {
	return make([]byte, bytes), nil
}

func unmapMemory([]byte) error {
	return nil
}
