package watch

import (
	"io/fs"
	"syscall"
)

// identity tells apart files of one size and date, which is what a copy that keeps dates can leave.
func identity(info fs.FileInfo) [2]any {
	if stat, known := info.Sys().(*syscall.Stat_t); known {
		return [2]any{stat.Ino, stat.Ctim}
	}
	return [2]any{}
}
