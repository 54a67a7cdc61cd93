package cli

import "github.com/spf13/cobra"

// addHelpAndCompletion adds cobra's own two commands, with the examples that they lack.
func addHelpAndCompletion(root *cobra.Command) {
	examples := map[string]string{
		"help":       "s1q help worker",
		"completion": "source <(s1q completion bash)",
		"bash":       "source <(s1q completion bash)",
		"zsh":        "source <(s1q completion zsh)",
		"fish":       "s1q completion fish | source",
		"powershell": "s1q completion powershell | Out-String | Invoke-Expression",
	}
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		if _, builtIn := examples[command.Name()]; builtIn {
			for _, each := range append([]*cobra.Command{command}, command.Commands()...) {
				each.Example = "  " + examples[each.Name()]
			}
		}
	}
}
