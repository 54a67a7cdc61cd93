//go:build !amd64

package picture

// Without vector code, across and down do every row from its start.

func (*filter) acrossVector(_, _ []byte) int { return 0 }

func (*filter) downVector(_, _ []byte, _ int) int { return 0 }
