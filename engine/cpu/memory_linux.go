package cpu

import "golang.org/x/sys/unix"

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
