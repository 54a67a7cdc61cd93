package device

import (
	"testing"
	"testing/fstest"
)

func TestAContainersLimitBoundsTheHostsMemory(t *testing.T) {
	for limit, want := range map[string][2]int64{"max\n": {6144, 8192}, "5000\n": {4000, 5000}, "9000\n": {6144, 8192}} {
		free, total := memoryOf(fstest.MapFS{
			"proc/meminfo":              {Data: []byte("MemTotal:   8 kB\nMemFree:   1 kB\nMemAvailable:   6 kB\n")},
			"sys/fs/cgroup/memory.max":  {Data: []byte(limit)},
			"sys/fs/cgroup/memory.stat": {Data: []byte("anon 600\nfile 3000\nshmem 400\nshmem_thp 9\ninactive_anon 7\n")},
		})
		if [2]int64{free, total} != want {
			t.Errorf("with a limit of %q, %d of %d bytes are free, want %v", limit, free, total, want)
		}
	}
}

func TestTheTightestGroupAboveTheProcessBoundsTheHostsMemory(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"a service's slice": {
			"proc/self/cgroup":                            "0::/a.slice/b.service\n",
			"sys/fs/cgroup/a.slice/memory.high":           "5000\n",
			"sys/fs/cgroup/a.slice/memory.stat":           "anon 1000\n",
			"sys/fs/cgroup/a.slice/b.service/memory.max":  "7000\n",
			"sys/fs/cgroup/a.slice/b.service/memory.stat": "anon 10\n",
			"sys/fs/cgroup/other.slice/memory.max":        "1\n",
		},
		"the first version": {
			"proc/self/cgroup":                                    "5:cpu:/other\n4:blkio,memory:/docker/a\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes":          "9223372036854771712\n",
			"sys/fs/cgroup/memory/docker/a/memory.limit_in_bytes": "5000\n",
			"sys/fs/cgroup/memory/docker/a/memory.stat":           "rss 3\ntotal_rss 900\ntotal_shmem 100\n",
			"sys/fs/cgroup/memory/other/memory.limit_in_bytes":    "1\n",
		},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:   8 kB\nMemAvailable:   6 kB\n")}}
		for file, text := range files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		if free, total := memoryOf(root); free != 4000 || total != 5000 {
			t.Errorf("%s: %d of %d bytes are free", name, free, total)
		}
	}
}
