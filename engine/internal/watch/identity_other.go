//go:build !linux

package watch

import "io/fs"

func identity(fs.FileInfo) [2]any { return [2]any{} }
