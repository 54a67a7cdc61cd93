//go:build cgo && linux

package cuda

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "abi.h"

#define S1Q_FIELD(name, Arguments) Arguments* name;
typedef struct {
  S1Q_ENTRIES(S1Q_FIELD)
} S1qEntries;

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
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"unsafe"
)

const libraryName = "libs1q_cuda.so"

//go:embed abi.h
var header []byte

// abi is the first seven hexadecimal digits of the header's digest, as in the Makefile.
var abi = func() int {
	digest := sha256.Sum256(header)
	return int(binary.BigEndian.Uint32(digest[:]) >> 4)
}()

// entry has a field for each entry point, with the type of its arguments. Nothing is stored there:
// a field's address names the entry point, and its type lets the compiler check the call.
var entry C.S1qEntries

var entryNames = func() (names []string) {
	for field := range reflect.TypeOf(entry).Fields() {
		names = append(names, field.Name)
	}
	return names
}()

func entryNumber[Arguments any](field **Arguments) int {
	return int((uintptr(unsafe.Pointer(field)) - uintptr(unsafe.Pointer(&entry))) / unsafe.Sizeof(*field))
}

// library is the kernel library with one context of its own. It is never unloaded.
type library struct {
	path      string
	handle    unsafe.Pointer
	context   unsafe.Pointer
	functions []unsafe.Pointer // one for each of entryNames
	standIn   *standIn         // in place of the rest, in a rehearsal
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
	version := l.symbol("abi")
	if version == nil {
		return nil, fmt.Errorf("%s is not s1q's kernel library", path)
	}
	if found := int(C.call_abi(version)); found != abi {
		return nil, fmt.Errorf("%s has ABI %07x and this binary needs %07x: build both from the same source", path, found, abi)
	}
	for _, name := range entryNames {
		function := l.symbol(name)
		if function == nil {
			return nil, fmt.Errorf("%s lacks s1q_%s", path, name)
		}
		l.functions = append(l.functions, function)
	}
	l.context = C.call_new_context(l.symbol("new_context"))
	return l, nil
}

func (l *library) symbol(name string) unsafe.Pointer {
	symbol := C.CString("s1q_" + name)
	defer C.free(unsafe.Pointer(symbol))
	return C.dlsym(l.handle, symbol)
}

// invoke runs the entry point that a field of entry stands for.
func invoke[Arguments any](l *library, field **Arguments, arguments *Arguments) error {
	number := entryNumber(field)
	if l.standIn != nil {
		return l.standIn.invoke(entryNames[number], arguments)
	}
	if failure := C.call_entry(l.functions[number], l.context, unsafe.Pointer(arguments)); failure != nil {
		return fmt.Errorf("cuda %s: %s", entryNames[number], C.GoString(failure))
	}
	return nil
}
