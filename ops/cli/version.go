package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// buildVersion is set by the Makefile, through the linker.
var buildVersion string

func version() string {
	if buildVersion != "" {
		return buildVersion
	}
	if build, known := debug.ReadBuildInfo(); known && build.Main.Version != "(devel)" && build.Main.Version != "" {
		return build.Main.Version
	}
	return "development"
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show the version and what it was built with",
		Example: "  s1q version",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(command.OutOrStdout(), "s1q %s (%s, %s/%s)\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
