package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/ops/internal/hub"
)

func (a *app) pullCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pull [MODEL]",
		Short: "Download and verify a model",
		Long: `Downloads a model from the Hugging Face hub into the hub's own cache, and checks each file's
digest. Run it again to resume a download, or to verify and repair the files.

MODEL is a pinned name (` + strings.Join(configs.ModelNames(), ", ") + `) or OWNER/REPOSITORY[@REVISION]; it
defaults to the model setting. The output names the folders, which --model and --adapter take.

It follows HF_ENDPOINT, HF_TOKEN, HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE and
HF_HUB_DOWNLOAD_TIMEOUT.`,
		Example: `  s1q pull
  s1q pull Qwen/Qwen3.5-0.8B`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: configs.ModelNames(),
		RunE:      a.runPull,
	}
	addSettingFlags(command, "model")
	return command
}

func (a *app) runPull(command *cobra.Command, args []string) error {
	name := a.settings.Model
	if len(args) > 0 {
		name = args[0]
	}
	model, err := modelToPull(command.Context(), name)
	if err != nil {
		return err
	}
	folders, err := a.pull(command.Context(), model)
	if err != nil {
		return err
	}
	return json.NewEncoder(command.OutOrStdout()).Encode(struct {
		Weights string `json:"weights"`
		Model   string `json:"model"`
		Adapter string `json:"adapter,omitempty"`
	}{model.Weights(), folders.Base, folders.Adapters})
}

func modelToPull(ctx context.Context, name string) (configs.Model, error) {
	if model, ok := configs.PinnedModel(name); ok {
		return model, nil
	}
	if info, err := os.Stat(name); name == "demo" || err == nil && info.IsDir() {
		return configs.Model{}, wrongCall("the model %q is on this machine already: there is nothing to pull", name)
	}
	model, err := hub.FromEnvironment().Describe(ctx, name)
	if errors.Is(err, hub.ErrBadName) {
		return configs.Model{}, wrongCall("unknown model %q: give one of %s, or OWNER/REPOSITORY[@REVISION]",
			name, strings.Join(configs.ModelNames(), ", "))
	}
	return model, err
}

// pull downloads and verifies a model, and shows its progress on standard error.
func (a *app) pull(ctx context.Context, model configs.Model) (hub.Folders, error) {
	client := hub.FromEnvironment()
	a.log.Info().Str("weights", model.Weights()).Str("cache", client.Cache).Msg("pulling")
	progress := a.logPullProgress()
	if isTerminal(os.Stderr) {
		bar := progressbar.NewOptions64(1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionFullWidth(),
			progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
		defer func() { _ = bar.Clear() }()
		progress = func(done, total int64) {
			if bar.GetMax64() != total {
				bar.ChangeMax64(total)
			}
			// A full bar never draws again, and a file may yet have to start over.
			_ = bar.Set64(min(done, total-1))
		}
	}
	folders, err := client.Pull(ctx, model, progress)
	if err != nil && ctx.Err() != nil {
		return hub.Folders{}, fmt.Errorf("the pull of %s was interrupted; the next one resumes it", model.Name)
	}
	return folders, err
}

// logPullProgress stands in for the bar where there is no terminal.
func (a *app) logPullProgress() hub.Progress {
	const interval = 10 * time.Second
	last := time.Now()
	return func(done, total int64) {
		if time.Since(last) >= interval {
			last = time.Now()
			a.log.Info().Int64("bytes", done).Int64("total_bytes", total).Msg("pulling")
		}
	}
}
