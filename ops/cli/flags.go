package cli

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/s1q/s1q/configs"
)

// The settings that commands most often take as flags. Any other setting is a hidden flag of
// every command, so that help pages stay short.
var (
	engineFlags = []string{"model", "adapter", "adapters", "family", "temperature", "device", "precision"}
	workerFlags = []string{"device_bytes", "kinds", "image_pixels"}
	natsFlags   = []string{"nats", "nats_credentials", "namespace"}
)

// settingFlag keeps a flag's text until the file and the environment have been read.
type settingFlag struct {
	setting configs.Setting
	text    string
}

func (f *settingFlag) String() string { return f.text }
func (f *settingFlag) Type() string   { return f.setting.Type() }

func (f *settingFlag) Set(text string) error {
	f.text = text
	return nil
}

// addSettingFlags shows these settings, named by key, as flags of a command and its
// subcommands. Their values arrive in app.settings.
func addSettingFlags(command *cobra.Command, keys ...string) {
	for _, key := range keys {
		setting, known := configs.Defaults().Lookup(key)
		if !known {
			panic("no setting has the key " + key)
		}
		addSettingFlag(command, setting)
	}
}

func addSettingFlag(command *cobra.Command, setting configs.Setting) *pflag.Flag {
	help := setting.Help
	if len(setting.OneOf) > 0 {
		help += " (" + strings.Join(setting.OneOf, ", ") + ")"
	}
	flag := command.PersistentFlags().VarPF(&settingFlag{setting, setting.String()}, setting.Flag(), "", help)
	if setting.Type() == "bool" {
		flag.NoOptDefVal = "true"
	}
	if len(setting.OneOf) > 0 {
		// This fails only for a flag that is missing or has a completion already.
		_ = command.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(setting.OneOf, cobra.ShellCompDirectiveNoFileComp))
	}
	return flag
}

// addRootFlags gives every command --config and a flag for each setting but the secrets.
func addRootFlags(root *cobra.Command) {
	root.PersistentFlags().String("config", "", "a YAML settings file (or "+configs.FileVariable+")")
	for _, setting := range configs.Defaults().All() {
		if !setting.IsSecret() {
			addSettingFlag(root, setting).Hidden = !strings.HasPrefix(setting.Key, "log.")
		}
	}
}

func (a *app) loadSettings(command *cobra.Command, _ []string) error {
	if err := cmp.Or(command.ValidateRequiredFlags(), command.ValidateFlagGroups()); err != nil {
		return err
	}
	from := configs.Sources{File: os.Getenv(configs.FileVariable), Environment: os.Environ(), Flags: map[string]string{}}
	command.Flags().Visit(func(flag *pflag.Flag) {
		if given, isSetting := flag.Value.(*settingFlag); isSetting {
			from.Flags[given.setting.Key] = given.text
		} else if flag.Name == "config" {
			from.File = flag.Value.String()
		}
	})
	settings, err := configs.Load(from)
	if err != nil {
		return err
	}
	a.settings = settings
	a.startLog(command.ErrOrStderr(), command.GroupID == serviceGroup)
	return a.refuseIdleFlags(command)
}
