package checkpointtest

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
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

// pooled has the file's pools, and its header with each tensor's pool and phase, in bytes.
func (f largeFile) pooled() []byte {
	var tensors map[string]object
	if err := json.Unmarshal(f[0].pool[8:], &tensors); err != nil {
		panic(err)
	}
	delete(tensors, "__metadata__")
	var pools [][]byte
	for i, name := range slices.Sorted(maps.Keys(tensors)) {
		s := f[1+i]
		pool := slices.IndexFunc(pools, func(pool []byte) bool { return &pool[0] == &s.pool[0] })
		if pool < 0 {
			pool, pools = len(pools), append(pools, s.pool)
		}
		tensors[name]["pool"], tensors[name]["phase"] = pool, s.phase
	}
	return toJSON(object{"pools": pools, "tensors": tensors})
}
