//go:build !(amd64 && cgo)

package kernel

func vectorSets() []Set {
	return nil
}
