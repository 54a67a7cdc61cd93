package device

import (
	"testing"
	"testing/fstest"
)

// A card that shares the host's memory is planned by this, since no container counts what it takes.
func TestNoGroupBoundsTheMachinesMemory(t *testing.T) {
	for limit, group := range map[string]string{
		"memory.max": "0::/", "a.slice/memory.high": "0::/a.slice", "memory/docker/memory.limit_in_bytes": "4:memory:/docker",
	} {
		root := fstest.MapFS{
			"proc/meminfo":           {Data: []byte("MemTotal:   8 kB\nMemAvailable:   6 kB\n")},
			"proc/self/cgroup":       {Data: []byte(group + "\n")},
			"sys/fs/cgroup/" + limit: {Data: []byte("1000\n")},
		}
		_, bounded := memoryOf(root)
		if free, total := machineMemory(root); free != 6<<10 || total != 8<<10 || bounded != 1000 {
			t.Errorf("under %s, the machine has %d of %d bytes free, and the process %d in all", limit, free, total, bounded)
		}
	}
}
