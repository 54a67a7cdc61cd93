package hub

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/s1q/s1q/configs"
)

// ErrNotPulled reports that the cache lacks some of a model.
var ErrNotPulled = errors.New("not downloaded")

// Folders are where a model's files lie. Adapters is empty for a model without any.
type Folders struct {
	Base, Adapters string
}

// Find returns the folders of a model that is wholly in the cache. It makes no request, and
// checks sizes only: reading gigabytes for their digests is left to Pull.
func (c *Client) Find(model configs.Model) (Folders, error) {
	for _, e := range c.entries(model) {
		if !hasSize(e.snapshot, e.Size) {
			return Folders{}, fmt.Errorf("%s is %w: %s is missing or incomplete", model.Name, ErrNotPulled, e.snapshot)
		}
	}
	return c.folders(model), nil
}

// FindNamed returns the folder that a pull of OWNER/REPOSITORY[@REVISION] has left, by s1q or by the
// Python client. It makes no request, so it cannot tell whether the folder is whole.
func (c *Client) FindNamed(name string) (string, error) {
	id, revision, err := splitName(name)
	if err != nil {
		return "", err
	}
	repository := configs.Repository{ID: id, Revision: revision}
	if commit, err := os.ReadFile(c.refFile(repository)); err == nil {
		repository.Revision = strings.TrimSpace(string(commit))
	}
	folder := c.snapshotFolder(repository)
	if _, err := os.Stat(folder); err != nil || !hexDigest.MatchString(repository.Revision) {
		return "", fmt.Errorf("%s is %w", name, ErrNotPulled)
	}
	return folder, nil
}

// refFile holds the commit that a branch or a tag last stood for.
func (c *Client) refFile(repository configs.Repository) string {
	return filepath.Join(c.Cache, folderName(repository), "refs", repository.Revision)
}

// remember lets FindNamed find a model by the branch or tag that it was pulled by.
func (c *Client) remember(model configs.Model) error {
	id, revision, _ := splitName(model.Name) // A pinned model's name gives no id.
	if id == "" || revision == model.Base.Revision {
		return nil
	}
	file := c.refFile(configs.Repository{ID: id, Revision: revision})
	if known, _ := os.ReadFile(file); string(known) == model.Base.Revision {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return os.WriteFile(file, []byte(model.Base.Revision), 0o644)
}

// entry is one file's places in the cache. Its content is a blob, named by its digest, to which
// each revision's snapshot links.
type entry struct {
	configs.File
	repository           configs.Repository
	snapshot, blob, lock string
}

func (e entry) String() string { return e.repository.ID + "/" + e.Path }

func (c *Client) entries(model configs.Model) []entry {
	repositories := []configs.Repository{model.Base}
	if model.Adapters != nil {
		repositories = append(repositories, *model.Adapters)
	}
	var entries []entry
	for _, repository := range repositories {
		for _, file := range repository.Files {
			entries = append(entries, entry{
				File:       file,
				repository: repository,
				snapshot:   filepath.Join(c.snapshotFolder(repository), file.Path),
				blob:       filepath.Join(c.Cache, folderName(repository), "blobs", file.Digest),
				lock:       filepath.Join(c.Cache, ".locks", folderName(repository), file.Digest+".lock"),
			})
		}
	}
	return entries
}

func (c *Client) folders(model configs.Model) Folders {
	folders := Folders{Base: c.snapshotFolder(model.Base)}
	if model.Adapters != nil {
		folders.Adapters = c.snapshotFolder(*model.Adapters)
	}
	return folders
}

func (c *Client) snapshotFolder(repository configs.Repository) string {
	return filepath.Join(c.Cache, folderName(repository), "snapshots", repository.Revision)
}

func folderName(repository configs.Repository) string {
	return "models--" + strings.ReplaceAll(repository.ID, "/", "--")
}

// link puts the blob into the snapshot. Where there are no symbolic links, it moves it there.
func (e entry) link() error {
	folder := filepath.Dir(e.snapshot)
	target, err := filepath.Rel(folder, e.blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	// The link is renamed into place, so another process never finds the file missing.
	staged := e.blob + ".link"
	_ = os.Remove(staged) // A crash may have left one.
	if os.Symlink(target, staged) != nil {
		staged = e.blob
	}
	return os.Rename(staged, e.snapshot)
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == size
}
