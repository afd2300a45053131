// Command generate prints the files that the packages derive from the programs.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/configgen"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "example":
		return example.Print(os.Stdout)
	case len(args) == 4 && args[0] == "manual":
		commands, err := walk(helpOf(args[1]), nil)
		if err != nil {
			return err
		}
		return writeManual(os.Stdout, filepath.Base(args[1]), args[2], args[3], commands)
	}
	return errors.New("usage: generate example | generate manual PROGRAM VERSION DATE")
}

// example is a sample configuration with nothing of the host that builds it.
var example = configgen.Member{
	Scope: "main", Name: "pg-1", Etcd: "192.0.2.1:2379,192.0.2.2:2379,192.0.2.3:2379",
	RESTListen: "192.0.2.1:8008", RESTAddress: "192.0.2.1:8008",
	Listen: "0.0.0.0:5432", Address: "192.0.2.1:5432", DataDir: "/var/lib/postgresql/pgbaton/main",
	Superuser: config.Role{Username: "postgres"}, Replication: config.Role{Username: "replicator"},
	Optional: map[string]string{"bin_dir": "/usr/lib/postgresql/18/bin"},
	Shared:   map[string]string{"max_connections": "100"},
}

func helpOf(program string) func(path []string) (string, error) {
	return func(path []string) (string, error) {
		command := exec.Command(program, append([]string{"help"}, path...)...)
		// Variables would show up as the flags' defaults.
		command.Env = []string{}
		text, err := command.Output()
		if err != nil {
			return "", fmt.Errorf("%s: %w", command, err)
		}
		return string(text), nil
	}
}
