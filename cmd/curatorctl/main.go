// Curatorctl manages a curator cluster and its nodes from the command line.
package main

import (
	"os"

	"github.com/nodecurator/nodecurator/internal/tools/cli"
)

func main() { os.Exit(cli.Main()) }
