package cpu

import (
	"fmt"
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

func hostMemory() (free, total int64) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, 0
	}
	field := func(name string) (kibibytes int64) {
		_, rest, _ := strings.Cut(string(text), name)
		_, _ = fmt.Sscan(rest, &kibibytes) // an absent field is 0
		return kibibytes
	}
	return field("MemAvailable:") << 10, field("MemTotal:") << 10
}
