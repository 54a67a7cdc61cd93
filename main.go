// S1q makes decisions for computer-use agents: jobs from NATS JetStream, answered by Cua-S1.
package main

import (
	"os"

	"github.com/s1q/s1q/ops/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:]))
}
