package families

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/s1q/s1q/engine/checkpoint"
)

// stockChat matches the chat models of well-known publishers. It leaves out their bases, embedders
// and rerankers, and the models that always think before they answer.
var stockChat = regexp.MustCompile(strings.ReplaceAll(`(?i)^(`+
	`Qwen/Qwen3(\.\d+)?-SIZE(-Instruct-\d+)?(-FP8)?|`+
	`Qwen/Qwen2(\.5)?(-Coder)?-SIZE-Instruct(-1M)?|`+
	`meta-llama/(Meta-)?Llama-3(\.\d+)?-SIZE-Instruct|`+
	`google/gemma-4-E?SIZE-it|`+
	`HuggingFaceTB/SmolLM2?-SIZE-Instruct`+
	`)$`, "SIZE", `\d+(\.\d+)?[MB]`))

func isStockChat(repository string) bool { return stockChat.MatchString(repository) }

// cuaAdapters has the SHA-256 of the weights of cua-s1-4b-0.2's two adapters, by their sizes.
var cuaAdapters = map[int64]string{
	84968408:  "9b59c5aed96171a50b26526613766bbf44347a5c7af70f81efe6bcc6e9dbfb0e",
	101665112: "38ecd5a9191a436c1739db29104517f0aff4c70d0736d9cd810d3d49cfd652ea",
}

func hasCuaAdapter(adapters fs.FS) bool {
	for _, folder := range checkpoint.AdapterPlaces {
		file := path.Join(folder, checkpoint.AdapterWeightsFile)
		if info, err := fs.Stat(adapters, file); err == nil && cuaAdapters[info.Size()] != "" && HasDigest(adapters, file, cuaAdapters[info.Size()]) {
			return true
		}
	}
	return false
}

// HasDigest says whether a file can be read, and has this SHA-256.
func HasDigest(folder fs.FS, name, want string) bool {
	file, err := folder.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, file)
	return err == nil && fmt.Sprintf("%x", digest.Sum(nil)) == want
}
