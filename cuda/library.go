//go:build cgo && linux

package cuda

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "abi.h"

// dlerror belongs to the thread, so it is read in the same call.
static void* open_library(const char* path, const char** failure) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) *failure = dlerror();
  return library;
}
static int call_abi(void* function) { return ((int (*)(void))function)(); }
static void* call_new_context(void* function) { return ((void* (*)(void))function)(); }
static const char* call_entry(void* function, void* context, void* arguments) {
  return ((const char* (*)(void*, void*))function)(context, arguments);
}
*/
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"unsafe"
)

const (
	libraryName = "libs1q_cuda.so"
	abi         = C.S1Q_ABI
)

// library is the kernel library with one context of its own. It is never unloaded.
type library struct {
	path    string
	handle  unsafe.Pointer
	context unsafe.Pointer
	entries sync.Map // name → function
}

func findLibrary(beside string) (string, error) {
	installed := filepath.Join(beside, "..", "lib")
	for _, folder := range []string{beside, installed} {
		path := filepath.Join(folder, libraryName)
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("the kernel library %s is in neither %s nor %s: build it with `make kernels`", libraryName, beside, installed)
}

func libraryPath(given string) (string, error) {
	if given != "" {
		return filepath.Abs(given) // dlopen would search for a bare name
	}
	binary, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find the kernel library: %w", err)
	}
	return findLibrary(filepath.Dir(binary))
}

func loadLibrary(given string) (*library, error) {
	path, err := libraryPath(given)
	if err != nil {
		return nil, err
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var failure *C.char
	l := &library{path: path, handle: C.open_library(name, &failure)}
	if l.handle == nil {
		return nil, fmt.Errorf("load the kernel library: %s", C.GoString(failure))
	}
	version := l.entry("abi")
	if version == nil {
		return nil, fmt.Errorf("%s is not s1q's kernel library", path)
	}
	if found := C.call_abi(version); found != abi {
		return nil, fmt.Errorf("%s has ABI %d and this binary needs %d: build both from the same source", path, found, abi)
	}
	l.context = C.call_new_context(l.entry("new_context"))
	return l, nil
}

func (l *library) entry(name string) unsafe.Pointer {
	if function, known := l.entries.Load(name); known {
		return function.(unsafe.Pointer)
	}
	symbol := C.CString("s1q_" + name)
	defer C.free(unsafe.Pointer(symbol))
	function := C.dlsym(l.handle, symbol)
	l.entries.Store(name, function)
	return function
}

// call runs an entry point on its struct from abi.h.
func (l *library) call(name string, arguments unsafe.Pointer) error {
	function := l.entry(name)
	if function == nil {
		return fmt.Errorf("%s lacks s1q_%s", l.path, name)
	}
	if failure := C.call_entry(function, l.context, arguments); failure != nil {
		return fmt.Errorf("cuda %s: %s", name, C.GoString(failure))
	}
	return nil
}
