package device

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// HostMemory is the machine's, or a container's share of it. Cached files count as free. Both
// figures are 0 outside Linux.
func HostMemory() (free, total int64) {
	return memoryOf(os.DirFS("/"))
}

func memoryOf(root fs.FS) (free, total int64) {
	// What is absent or no number, such as a limit of "max", counts as 0.
	numberAfter := func(file, label string) (number int64) {
		text, _ := fs.ReadFile(root, file)
		_, rest, _ := strings.Cut("\n"+string(text), "\n"+label)
		_, _ = fmt.Sscan(rest, &number)
		return number
	}
	free, total = numberAfter("proc/meminfo", "MemAvailable:")<<10, numberAfter("proc/meminfo", "MemTotal:")<<10
	if limit := numberAfter("sys/fs/cgroup/memory.max", ""); limit > 0 {
		held := numberAfter("sys/fs/cgroup/memory.stat", "anon ") // cached files would make way
		free, total = min(free, max(limit-held, 0)), min(total, limit)
	}
	return free, total
}
