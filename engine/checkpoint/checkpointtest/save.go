package checkpointtest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// SavePooled saves a checkpoint of any size in a few megabytes. In place of each NAME.safetensors it writes
// NAME.pooled, from which tests/reference/pooled.py makes the same tensors.
func SavePooled(to string, checkpoint fs.FS) error {
	files := checkpoint.(folder)
	err := os.MkdirAll(to, 0o755)
	for name, entry := range files.entries {
		data := entry.Data
		if large, isLarge := files.large[name]; isLarge {
			name, data = name[:len(name)-len(filepath.Ext(name))]+".pooled", large.pooled()
		}
		err = errors.Join(err, os.WriteFile(filepath.Join(to, name), data, 0o644))
	}
	return err
}

// pooled has the file's header, its pools, and each tensor's pool and phase in the order of the file.
func (f largeFile) pooled() []byte {
	var pools [][]byte
	var tensors [][2]int64
	for _, s := range f[1:] {
		pool := slices.IndexFunc(pools, func(pool []byte) bool { return &pool[0] == &s.pool[0] })
		if pool < 0 {
			pool, pools = len(pools), append(pools, s.pool)
		}
		tensors = append(tensors, [2]int64{int64(pool), s.phase})
	}
	return toJSON(object{"header": string(f[0].pool[8:]), "pools": pools, "tensors": tensors})
}
