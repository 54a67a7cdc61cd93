package cpu

import (
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func mapMemory(bytes int) ([]byte, error) {
	block, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err == nil {
		_ = unix.Madvise(block, unix.MADV_HUGEPAGE) // only a hint
	}
	return block, err
}

func unmapMemory(block []byte) error {
	return unix.Munmap(block)
}

// hostMemory is the machine's, or a container's share of it.
func hostMemory() (free, total int64) {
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
