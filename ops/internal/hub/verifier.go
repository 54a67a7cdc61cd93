package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"

	"github.com/s1q/s1q/configs"
)

// verifier digests a file from its start, and counts that as the file's progress.
type verifier struct {
	want  configs.File
	meter *meter
	hash  hash.Hash
	seen  int64
}

func newVerifier(want configs.File, meter *meter) *verifier {
	v := &verifier{want: want, meter: meter}
	v.restart()
	return v
}

func (v *verifier) restart() {
	if v.seen > 0 {
		v.meter.add(-v.seen)
	}
	v.hash, v.seen = sha256.New(), 0
	if len(v.want.Digest) == 2*sha1.Size {
		v.hash = sha1.New()
		_, _ = fmt.Fprintf(v.hash, "blob %d\x00", v.want.Size)
	}
}

func (v *verifier) Write(data []byte) (int, error) {
	v.seen += int64(len(data))
	v.meter.add(int64(len(data)))
	return v.hash.Write(data)
}

func (v *verifier) check() error {
	if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want.Digest {
		return fmt.Errorf("the download's digest is %s, not the expected %s", got, v.want.Digest)
	}
	return nil
}

// accepts reports whether the file at path is the wanted one.
func (v *verifier) accepts(ctx context.Context, path string) bool {
	if !hasSize(path, v.want.Size) {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	if v.readAll(ctx, file) != nil || v.check() != nil {
		v.restart()
		return false
	}
	return true
}

// readAll goes in steps, so that an interrupt need not wait for gigabytes.
func (v *verifier) readAll(ctx context.Context, file io.Reader) error {
	const step = 16 << 20
	for ctx.Err() == nil {
		if _, err := io.CopyN(v, file, step); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
