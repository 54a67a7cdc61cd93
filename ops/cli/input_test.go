package cli

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/s1q/s1q/tests/harness"
)

func TestARunReadsAGrowingFileOnlyAsFarAsItWent(t *testing.T) {
	for name, content := range map[string]string{"traffic.jsonl": "{}\n", "rows.csv": "text\na\n", "job.json": "{\n}"} {
		path := filepath.Join(t.TempDir(), name)
		harness.Check(os.WriteFile(path, []byte(content), 0o600))
		file := harness.Must(findJobFile(path))
		harness.Check(os.WriteFile(path, []byte(content+content), 0o600))
		input := harness.Must(file.Open())
		if got := string(harness.Must(io.ReadAll(input))); got != content {
			t.Errorf("%s gave %q", name, got)
		}
		harness.Check(input.Close())
	}
}
