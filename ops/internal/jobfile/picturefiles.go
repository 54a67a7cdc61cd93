package jobfile

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/s1q/s1q/messages"
)

var pictureEndings = []string{".png", ".jpg", ".jpeg", ".webp"}

// withPictureFiles puts the pictures that a job names in the place of their names. It looks only
// where nothing but a picture can stand: among a state's other fields, "logo.png" is text.
func withPictureFiles(body []byte, folder string, maxBytes int) ([]byte, error) {
	if !mentions(body, `"image"`, `"images"`, `"screenshot"`) {
		return body, nil
	}
	job, _ := parseObject(body)
	files := pictureFiles{folder: folder, room: maxBytes}
	for i, f := range job {
		switch f.key {
		case "image", "images":
			job[i].value = files.inline(f.key, f.value)
		case "state":
			if state, _ := parseObject(f.value); len(state) == 1 && len(state.only("image", "screenshot")) == 1 {
				state[0].value = files.inline("state."+state[0].key, state[0].value)
				job[i].value = state.encode()
			}
		}
	}
	if files.err != nil || files.count == 0 {
		return body, files.err
	}
	return job.encode(), nil
}

// pictureFiles reads those of one job, and keeps the first error.
type pictureFiles struct {
	folder string
	room   int // in bytes
	count  int
	err    error
}

// inline takes a name or a list of them, and leaves anything else for the job's decoder to judge.
func (p *pictureFiles) inline(place string, value json.RawMessage) json.RawMessage {
	const longestPath = 4096
	var list []json.RawMessage
	if value[0] == '[' && json.Unmarshal(value, &list) == nil {
		out := []byte{'['}
		for i, item := range list {
			if i > 0 {
				out = append(out, ',')
			}
			if item[0] == '"' {
				item = p.inline(place, item)
			}
			out = append(out, item...)
		}
		return append(out, ']')
	}
	var name string
	if p.err != nil || len(value) > longestPath || json.Unmarshal(value, &name) != nil || strings.Contains(name, "://") ||
		!slices.Contains(pictureEndings, strings.ToLower(filepath.Ext(name))) {
		return value
	}
	picture, err := p.read(name)
	if err != nil {
		code := messages.CodeInvalid
		if errors.Is(err, errNoRoom) {
			code = messages.CodeTooLarge
		}
		p.err = messages.Errorf(code, "%s: %v", place, err)
		return value
	}
	p.count++
	url := fmt.Appendf(nil, `"data:%s;base64,`, http.DetectContentType(picture))
	return append(base64.StdEncoding.AppendEncode(url, picture), '"')
}

var errNoRoom = errors.New("takes the job over limits.image_body")

func (p *pictureFiles) read(name string) ([]byte, error) {
	path := filepath.FromSlash(strings.ReplaceAll(name, `\`, "/")) // the row may come from Windows
	if !filepath.IsAbs(path) {
		path = filepath.Join(p.folder, path)
	}
	info, err := os.Stat(path)
	var picture []byte
	switch {
	case err != nil:
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%q is not a file", path)
	case base64.StdEncoding.EncodedLen(int(info.Size())) > p.room:
		return nil, fmt.Errorf("%q %w", path, errNoRoom)
	default:
		picture, err = os.ReadFile(path)
	}
	if failure, failed := errors.AsType[*fs.PathError](err); failed {
		return nil, fmt.Errorf("cannot read %q: %w", path, failure.Err)
	}
	// Whatever else a row may point at stays on this machine.
	if !strings.HasPrefix(http.DetectContentType(picture), "image/") {
		return nil, fmt.Errorf("%q is not a picture", path)
	}
	p.room -= base64.StdEncoding.EncodedLen(len(picture))
	return picture, nil
}
