package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/s1q/s1q/configs"
	"github.com/s1q/s1q/engine/checkpoint"
	"github.com/s1q/s1q/engine/families"
	"github.com/s1q/s1q/ops/internal/hub"
)

func (a *app) pullCommand() *cobra.Command {
	var noWeights bool
	command := &cobra.Command{
		Use:   "pull [MODEL]",
		Short: "Download and verify a model",
		Long: `Downloads a model from the Hugging Face hub into the hub's own cache, and checks each file's
digest. Run it again to resume a download, or to verify and repair the files.

MODEL is a pinned name (` + strings.Join(configs.ModelNames(), ", ") + `) or OWNER/REPOSITORY[@REVISION]; it
defaults to the model setting. The output names the folders, which --model and --adapter take.
For a repository that holds only an adapter, it also fetches the base model that this names.

It follows HF_ENDPOINT, HF_TOKEN, HF_HOME, HF_HUB_CACHE, HF_HUB_OFFLINE, HF_HUB_DOWNLOAD_TIMEOUT
and HF_HUB_DISABLE_IMPLICIT_TOKEN, and the older HUGGINGFACE_HUB_CACHE and HUGGING_FACE_HUB_TOKEN.
When the hub limits its rate, it waits for as long as it is told, up to an hour.`,
		Example: `  s1q pull
  s1q pull Qwen/Qwen3.5-0.8B
  s1q pull jaredpalmer/kev-4b`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: configs.ModelNames(),
		RunE:      func(command *cobra.Command, args []string) error { return a.runPull(command, args, noWeights) },
	}
	command.Flags().BoolVar(&noWeights, "no-weights", false, "download only the tokenizer and the settings, which are enough for s1q prompt")
	addSettingFlags(command, "model")
	return command
}

func (a *app) runPull(command *cobra.Command, args []string, noWeights bool) error {
	name := a.settings.Model
	if len(args) > 0 {
		name = args[0]
	}
	model, folders, err := a.pullNamed(command.Context(), name, noWeights)
	if err != nil {
		return err
	}
	base, err := a.pullBase(command.Context(), folders.Base, noWeights)
	if err != nil {
		return fmt.Errorf("%s was fetched, but: %w", name, err)
	}
	return json.NewEncoder(command.OutOrStdout()).Encode(struct {
		Weights string `json:"weights"`
		Model   string `json:"model"`
		Adapter string `json:"adapter,omitempty"`
		Base    string `json:"base,omitempty"`
	}{model.Weights(), folders.Base, folders.Adapters, base})
}

func (a *app) pullNamed(ctx context.Context, name string, noWeights bool) (configs.Model, hub.Folders, error) {
	model, err := a.modelToPull(ctx, name)
	if err != nil {
		return model, hub.Folders{}, err
	}
	if noWeights {
		model = hub.WithoutWeights(model)
	}
	if err := a.pullFamily(ctx, model); err != nil {
		return model, hub.Folders{}, err
	}
	folders, err := a.pull(ctx, model)
	return model, folders, err
}

// pullFamily fetches the small files first, so that a model is refused before its gigabytes come.
func (a *app) pullFamily(ctx context.Context, model configs.Model) error {
	telling := append(families.Markers(), checkpoint.ConfigFile)
	if !slices.ContainsFunc(model.Base.Files, func(file configs.File) bool { return slices.Contains(telling, file.Path) }) {
		return nil
	}
	folders, err := a.pull(ctx, hub.WithoutWeights(model))
	if err != nil {
		return err
	}
	if err := checkServable(os.DirFS(folders.Base)); err != nil {
		return fmt.Errorf("s1q cannot serve %s, so its weights were not fetched: %w", model.Name, err)
	}
	return nil
}

// checkServable needs no weights. An adapter's architecture is its base's, which is checked in turn.
func checkServable(folder fs.FS) error {
	family, err := families.Of(folder)
	if err != nil || checkpoint.HasAdapters(folder) {
		return err
	}
	var form checkpoint.Form
	if family != nil {
		form = family.Form
	}
	if _, err = form.ReadConfig(folder); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// pullBase fetches the model that a folder of adapters names, and returns that model's folder. A base
// that is not on the hub is no fault, since the adapters can be given with --adapter.
func (a *app) pullBase(ctx context.Context, folder string, noWeights bool) (string, error) {
	base, err := families.BaseOf(os.DirFS(folder))
	if err == nil && base != "" {
		var folders hub.Folders
		_, folders, err = a.pullNamed(ctx, base, noWeights)
		if _, notOnTheHub := errors.AsType[wrongCallError](err); !notOnTheHub {
			return folders.Base, err
		}
	}
	if err != nil {
		a.log.Warn().Err(err).Msg("no base model was fetched for this adapter")
	}
	return "", nil
}

func (a *app) modelToPull(ctx context.Context, name string) (configs.Model, error) {
	if model, ok := configs.PinnedModel(name); ok {
		return model, nil
	}
	if info, err := os.Stat(name); name == "demo" || err == nil && info.IsDir() {
		return configs.Model{}, wrongCall("the model %q is on this machine already: there is nothing to pull", name)
	}
	model, err := a.hub().Describe(ctx, name)
	if errors.Is(err, hub.ErrBadName) {
		return configs.Model{}, wrongCall("unknown model %q: give one of %s, or OWNER/REPOSITORY[@REVISION]",
			name, strings.Join(configs.ModelNames(), ", "))
	}
	return model, err
}

func (a *app) hub() *hub.Client {
	client := hub.FromEnvironment()
	client.Throttled = func(wait time.Duration) {
		a.log.Warn().Stringer("wait", wait.Round(time.Second)).Msg("waiting for the hub's rate limit")
	}
	return client
}

// pull downloads and verifies a model, and shows its progress on standard error.
func (a *app) pull(ctx context.Context, model configs.Model) (hub.Folders, error) {
	client := a.hub()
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
