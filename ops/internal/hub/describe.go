package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cenkalti/backoff/v4"

	"github.com/s1q/s1q/configs"
)

// ErrBadName reports a name that is not OWNER/REPOSITORY or OWNER/REPOSITORY@REVISION.
var ErrBadName = errors.New("not a repository's name")

var (
	repositoryID = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	hexDigest    = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

const largestListing = 64 << 20

// Describe asks the hub for the manifest of a model that is not pinned, named as
// OWNER/REPOSITORY[@REVISION]. It lists the files that a checkpoint or an adapter needs.
func (c *Client) Describe(ctx context.Context, name string) (configs.Model, error) {
	id, revision, _ := strings.Cut(name, "@")
	if !repositoryID.MatchString(id) {
		return configs.Model{}, fmt.Errorf("%q is %w", name, ErrBadName)
	}
	repository, err := c.list(ctx, id, cmp.Or(revision, "main"))
	if err != nil {
		return configs.Model{}, fmt.Errorf("look up %s: %w", name, err)
	}
	return configs.Model{Name: name, Base: repository}, nil
}

func (c *Client) list(ctx context.Context, id, revision string) (configs.Repository, error) {
	var commit struct{ SHA string }
	if err := c.getJSON(ctx, "/api/models/"+id+"/revision/"+url.PathEscape(revision), &commit); err != nil {
		return configs.Repository{}, err
	}
	if !hexDigest.MatchString(commit.SHA) {
		return configs.Repository{}, fmt.Errorf("the hub names the commit %q", commit.SHA)
	}
	var tree []treeEntry
	if err := c.getJSON(ctx, "/api/models/"+id+"/tree/"+commit.SHA+"?recursive=true", &tree); err != nil {
		return configs.Repository{}, err
	}
	files, err := neededFiles(tree)
	return configs.Repository{ID: id, Revision: commit.SHA, Files: files}, err
}

type treeEntry struct {
	Type, Path, OID string
	Size            int64
	LFS             struct{ OID string }
}

func neededFiles(tree []treeEntry) ([]configs.File, error) {
	var files []configs.File
	hasWeights := false
	for _, e := range tree {
		extension := path.Ext(e.Path)
		if e.Type != "file" || !slices.Contains([]string{".safetensors", ".json", ".jinja"}, extension) {
			continue
		}
		file := configs.File{Path: e.Path, Size: e.Size, Digest: cmp.Or(e.LFS.OID, e.OID)}
		// Both become paths in the cache.
		if !filepath.IsLocal(file.Path) || !hexDigest.MatchString(file.Digest) {
			return nil, fmt.Errorf("the hub lists the file %q with the digest %q", file.Path, file.Digest)
		}
		files = append(files, file)
		hasWeights = hasWeights || extension == ".safetensors"
	}
	if !hasWeights {
		return nil, errors.New("it has no safetensors weights")
	}
	return files, nil
}

func (c *Client) getJSON(ctx context.Context, path string, into any) error {
	return backoff.Retry(func() error {
		return c.get(ctx, path, 0, func(response *http.Response) error {
			body, err := io.ReadAll(io.LimitReader(response.Body, largestListing))
			if err != nil {
				return err
			}
			if err := json.Unmarshal(body, into); err != nil {
				return backoff.Permanent(fmt.Errorf("HF_ENDPOINT does not answer as a hub: %w", err))
			}
			return nil
		})
	}, c.retryPolicy(ctx))
}
