//go:build cgo && linux

package cuda

import (
	"cmp"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/s1q/s1q/engine/device"
)

func TestAnUnusableLibraryIsNamed(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text.so")
	must(t, os.WriteFile(text, []byte("not a library"), 0o600))
	for library, want := range map[string]string{text: text, text + ".missing": "No such file"} {
		if _, err := Open(Options{Library: library}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("library %q: got %v, want an error with %q", library, err, want)
		}
	}
}

func TestAMissingLibrarySaysHowToBuildIt(t *testing.T) {
	folder := t.TempDir()
	if _, err := findLibrary(folder); err == nil || !strings.Contains(err.Error(), "make kernels") {
		t.Errorf("got %v", err)
	}
	want := filepath.Join(folder, libraryName)
	must(t, os.WriteFile(want, nil, 0o600))
	if got, err := findLibrary(folder); got != want {
		t.Errorf("got %q, %v", got, err)
	}
}

// The library's symbols are read from its file, since loading it would need CUDA.
func TestTheLibraryHasExactlyTheEntriesOfTheHeader(t *testing.T) {
	library, err := elf.Open(cmp.Or(os.Getenv("S1Q_TEST_LIBRARY"), "../bin/"+libraryName))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("needs the kernel library, but no GPU: run make kernels")
	}
	must(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	must(t, err)
	var found []string
	for _, symbol := range symbols {
		if name, ours := strings.CutPrefix(symbol.Name, "s1q_"); ours && symbol.Section != elf.SHN_UNDEF {
			found = append(found, name)
		}
	}
	want := slices.Concat(entryNames, []string{"abi", "new_context"})
	slices.Sort(found)
	if slices.Sort(want); !slices.Equal(found, want) {
		t.Errorf("the library has %v, and the header %v", found, want)
	}
	if name := entryNames[entryNumber(&entry.delta_scan)]; name != "delta_scan" {
		t.Errorf("delta_scan's field stands for %s", name)
	}
}

func TestSegmentsGiveEachRowItsAdaptersSlots(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lengths := rapid.SliceOfN(rapid.IntRange(1, 40), 1, 12).Draw(t, "lengths")
		const rows = 512
		d := &Device{options: Options{Separate: true}, capacity: device.Capacity{Tokens: rows}}
		d.takeSegments(&mirror{host: make(pinned, 1<<16)}, len(lengths), device.TokenRows)
		list, adapters := d.segments[device.TokenRows].reset(), []device.Adapter{nil, &separateAdapter{}, &separateAdapter{}}
		var want []int // each row's count of slots
		for _, length := range lengths {
			number := rapid.IntRange(0, 2).Draw(t, "adapter")
			list.add(length, adapters[number], make([]device.Slot, number))
			want = append(want, slices.Repeat([]int{number}, length)...)
		}
		list.pad(rows)
		for row, slots := range want {
			var got []int
			for number := row / bandRows; number >= 0; number = int(list.segments[number].next) {
				if segment := list.segments[number]; segment.members>>(row%bandRows)&1 == 1 {
					got = append(got, int(segment.slot_count))
				}
			}
			if !slices.Equal(got, []int{slots}) {
				t.Fatalf("row %d is in segments of %v slots, want one of %d", row, got, slots)
			}
		}
	})
}

func TestEveryBatchFitsAPaddedSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lengths := rapid.SliceOfN(rapid.IntRange(1, 700), 1, 40).Draw(t, "lengths")
		tokens, blocks, patchBlocks := 0, 0, 0
		for _, length := range lengths {
			tokens, blocks, patchBlocks = tokens+length, blocks+blockCount(length), patchBlocks+roundUp(blockCount(length), patchBlockRun)
		}
		spare := rapid.IntRange(0, 3000).Draw(t, "spare")
		capacity := device.Capacity{Tokens: roundUp(tokens+spare, block), Sequences: len(lengths) + spare%5, Patches: tokens + spare}
		sizes := textSizes(capacity)
		size := sizes[slices.IndexFunc(sizes, func(s textSize) bool { return s.tokens >= tokens && s.sequences >= len(lengths) })]
		if launched := maxBlocks(size.tokens, size.sequences); blocks > launched || launched > maxBlocks(capacity.Tokens, capacity.Sequences) {
			t.Errorf("%d blocks in a launch for %d", blocks, launched)
		}
		patches := paddedPatches(tokens, capacity)
		if patches < tokens || patches > paddedCapacity(capacity).Patches || patchBlocks > maxPatchBlocks(patches, len(lengths)) {
			t.Errorf("%d patches in %d blocks were padded to %d", tokens, patchBlocks, patches)
		}
	})
}

func TestSavedSelectionBelongsToItsSetup(t *testing.T) {
	folder, chosen := t.TempDir(), algorithms{"shape": {{Rows: 64, Blas: [8]uint64{1<<64 - 1}}, {Rows: 128, Tiling: tiling{128, 144, 1, 2}}}}
	must(t, saveSelection(folder, "card A", chosen))
	if got, err := loadSelection(folder, "card A"); err != nil || !reflect.DeepEqual(got, chosen) {
		t.Errorf("read back %v, %v", got, err)
	}
	if got, err := loadSelection(folder, "card B"); got != nil || err != nil {
		t.Errorf("another card got %v, %v", got, err)
	}
	must(t, os.Rename(selectionPath(folder, "card A"), selectionPath(folder, "card B")))
	if got, err := loadSelection(folder, "card B"); got != nil || err == nil {
		t.Errorf("a renamed file gave %v, %v", got, err)
	}
}
