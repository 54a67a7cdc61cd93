// Package watch keeps something loaded from each subfolder of a folder, as subfolders come and go.
//
// It polls, since mounted and networked folders send no events. A subfolder is loaded once its files
// have stayed the same from one poll to the next, and the result is thrown away if they changed
// during the load. If a load fails, what was loaded before stays, and the next try waits for a change.
//
// A copy may stall between two files for any length of time. So once one file of a loaded subfolder
// is replaced, nothing is loaded until the files beside and below it have been replaced too.
// A new subfolder has nothing to be compared with, so it waits while it shows any sign of a copy.
package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// retryPolls is how often a failed load is tried again without a change, for a fault that passes.
const retryPolls = 60

// Folder is used by one goroutine.
type Folder[T any] struct {
	FS fs.FS
	// Files are the paths within a subfolder that Load may read.
	Files []string
	// Apart names the one among them, in any folder, that may be replaced without the others.
	Apart string
	// Load is called for several subfolders at once.
	Load func(name string, folder fs.FS) (T, error)

	polls   int
	entries map[string]*entry[T]
}

type entry[T any] struct {
	seen, tried string // stamps; seen is empty once the subfolder is missing
	contents    string // of all its files, until one load has succeeded
	triedAt     int
	value       *T
	loaded      string // the stamp of value
	err         error
}

// Event is a subfolder that was loaded, failed to load with Err, or was removed.
type Event struct {
	Name    string
	Removed bool
	Err     error
}

// Poll looks once. The first poll loads what it finds without waiting. If the folder itself cannot
// be read, nothing changes.
func (f *Folder[T]) Poll() ([]Event, error) {
	stamps, err := f.look()
	if err != nil {
		return nil, err
	}
	if f.polls++; f.polls == 1 {
		f.entries = map[string]*entry[T]{}
	}
	var events []Event
	for name, e := range f.entries {
		// One poll's absence may be the moment between the two renames of a replacement.
		if _, found := stamps[name]; !found && e.seen == "" {
			delete(f.entries, name)
			events = append(events, Event{Name: name, Removed: true})
		} else if !found {
			e.seen = ""
		}
	}
	var due []string
	for _, name := range slices.Sorted(maps.Keys(stamps)) {
		e, stamp := f.entries[name], stamps[name]
		if e == nil {
			e = &entry[T]{}
			f.entries[name] = e
		}
		settled := e.seen == stamp
		if e.value == nil {
			contents := f.contents(name)
			if contents != e.contents {
				settled, e.contents, e.tried = false, contents, ""
			}
		}
		settled = settled || f.polls == 1
		if e.seen = stamp; settled && (e.tried != stamp || e.err != nil && f.polls-e.triedAt >= retryPolls) {
			due = append(due, name)
		}
	}
	return append(events, f.loadAll(due)...), nil
}

func (f *Folder[T]) loadAll(names []string) []Event {
	events := make([]Event, len(names))
	var loaders errgroup.Group
	loaders.SetLimit(max(runtime.GOMAXPROCS(0)/2, 1))
	for i, name := range names {
		loaders.Go(func() error {
			if e := f.entries[name]; f.load(name, e) {
				events[i] = Event{Name: name, Err: e.err}
			}
			return nil
		})
	}
	_ = loaders.Wait() // each entry keeps its own error
	return slices.DeleteFunc(events, func(event Event) bool { return event.Name == "" })
}

// load reports whether there is news.
func (f *Folder[T]) load(name string, e *entry[T]) bool {
	var value T
	folder, err := fs.Sub(f.FS, name)
	if err == nil && e.value != nil {
		err = f.checkWhole(e.loaded, e.seen)
	} else if part := partialFile.FindStringSubmatch(e.contents); part != nil {
		err = fmt.Errorf("%s belongs to a copy that has not ended; if the folder is whole, remove that file", part[1])
	}
	if err == nil {
		value, err = f.Load(name, folder)
	}
	if f.stamp(name) != e.seen {
		return false
	}
	repeated := e.tried == e.seen && err != nil
	if e.tried, e.triedAt, e.err = e.seen, f.polls, err; err == nil {
		e.value, e.loaded = &value, e.seen
	}
	return !repeated
}

// checkWhole compares two stamps of a subfolder.
func (f *Folder[T]) checkWhole(before, now string) error {
	was, is := strings.Split(before, "\n"), strings.Split(now, "\n")
	var replaced, kept []string
	for i, file := range f.Files {
		switch {
		case was[i] == absent || path.Base(file) == f.Apart:
		case was[i] == is[i]:
			kept = append(kept, file)
		default:
			replaced = append(replaced, file)
		}
	}
	for _, file := range replaced {
		folder, _ := path.Split(file)
		if old := slices.DeleteFunc(slices.Clone(kept), func(other string) bool { return !strings.HasPrefix(other, folder) }); len(old) > 0 {
			return fmt.Errorf("%s has changed, but not %s, so a copy may be under way; if it is whole, touch what has not changed", file, strings.Join(old, ", "))
		}
	}
	return nil
}

// Loaded lists the latest good load of each subfolder, by name.
func (f *Folder[T]) Loaded() (values []T) {
	for _, name := range slices.Sorted(maps.Keys(f.entries)) {
		if value := f.entries[name].value; value != nil {
			values = append(values, *value)
		}
	}
	return values
}

// Failed lists the subfolders whose latest load failed.
func (f *Folder[T]) Failed() (names []string) {
	for name, e := range f.entries {
		if e.err != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// look stamps each subfolder. It follows links, and skips files and hidden names.
func (f *Folder[T]) look() (map[string]string, error) {
	entries, err := fs.ReadDir(f.FS, ".")
	if err != nil {
		return nil, err
	}
	stamps := map[string]string{}
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || entry.Type().IsRegular() {
			continue
		}
		// One that cannot be examined is left for Load to report.
		if info, err := fs.Stat(f.FS, name); err != nil || info.IsDir() {
			stamps[name] = f.stamp(name)
		}
	}
	return stamps, nil
}

// partialFile matches a line of contents for what rsync, rclone, the hub's client, gsutil or a browser is still writing.
var partialFile = regexp.MustCompile(`(?m)^\d+ (.*(/\.[^/\n]+\.[[:alnum:]]{6}|\.(partial|part|incomplete|gstmp|crdownload)))$`)

// contents has a line for every file of a subfolder, with its size and its path. A trainer's
// checkpoint has large files that Load never reads, and a copy may be busy with one of those.
func (f *Folder[T]) contents(name string) string {
	var lines []byte
	_ = fs.WalkDir(f.FS, name, func(file string, entry fs.DirEntry, err error) error { // Load reports what cannot be read
		if err != nil || entry.IsDir() {
			return nil //nolint:nilerr // likewise
		}
		if info, err := entry.Info(); err == nil {
			lines = fmt.Appendln(lines, info.Size(), file)
		}
		return nil
	})
	return string(lines)
}

// absent is a stamp's line for a file that is not there.
const absent = "absent"

// stamp has a line for each of Files, which changes when that file does.
func (f *Folder[T]) stamp(name string) string {
	var stamp []byte
	entries, unlisted := fs.ReadDir(f.FS, name) // one listing spares a look for each of the many that are absent
	for _, file := range f.Files {
		top, _, _ := strings.Cut(file, "/")
		if unlisted == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == top }) {
			stamp = append(stamp, absent+"\n"...)
			continue
		}
		switch info, err := fs.Stat(f.FS, path.Join(name, file)); {
		case err == nil:
			stamp = fmt.Appendln(stamp, info.Size(), info.ModTime().UnixNano(), identity(info))
		case errors.Is(err, fs.ErrNotExist):
			stamp = fmt.Appendln(stamp, absent)
		default:
			stamp = fmt.Appendln(stamp, "unreadable")
		}
	}
	return string(stamp)
}
