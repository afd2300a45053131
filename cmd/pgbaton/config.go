package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/ha/agent"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/configcheck"
	"github.com/pgbaton/pgbaton/internal/configgen"
	"github.com/pgbaton/pgbaton/internal/heap"
)

// A task is what the flags ask to be done with the configuration. By default it is run.
type task struct {
	validate, ignorePorts, print bool
	sample, generate             bool
	dsn                          string
}

func (t *task) addFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&t.validate, "validate-config", false, "check CONFIG, and this host's programs, directories and ports, and exit")
	flags.BoolVarP(&t.ignorePorts, "ignore-listen-port", "i", false, "with --validate-config: do not try the ports")
	flags.BoolVarP(&t.print, "print", "p", false, "with --validate-config: print the merged configuration, without its passwords")
	flags.BoolVar(&t.sample, "generate-sample-config", false, "write a configuration for a new cluster to CONFIG, or print it, and exit")
	flags.BoolVar(&t.generate, "generate-config", false, "write a configuration for a running PostgreSQL to CONFIG, or print it, and exit")
	flags.StringVar(&t.dsn, "dsn", "", "with --generate-config: a superuser's connection string (default: libpq's variables)")
	command.MarkFlagsMutuallyExclusive("validate-config", "generate-sample-config", "generate-config")
}

func (t *task) run(command *cobra.Command, args []string) error {
	path := append(args, "")[0]
	switch {
	case (t.ignorePorts || t.print) && !t.validate:
		return errors.New("--ignore-listen-port and --print go with --validate-config; add it, or leave them out")
	case t.dsn != "" && !t.generate:
		return errors.New("--dsn goes with --generate-config; add it, or leave --dsn out")
	case t.validate:
		return t.check(command, path)
	case t.sample:
		return deliver(command, configgen.Sample(), path)
	case t.generate:
		member, err := configgen.FromServer(command.Context(), t.dsn)
		if err != nil {
			return err
		}
		return deliver(command, member, path)
	}
	heap.Adapt()
	return agent.Main(path)
}

func (t *task) check(command *cobra.Command, path string) error {
	local, err := config.Load(path, os.Environ())
	if err != nil {
		return fmt.Errorf("the configuration is not valid:\n%w", err)
	}
	report := configcheck.Host(command.Context(), local, !t.ignorePorts)
	for _, warning := range append(local.Warnings, report.Warnings...) {
		command.PrintErrln("Warning:", warning)
	}
	if t.print {
		text, err := config.Print(path, os.Environ())
		if err == nil {
			_, err = command.OutOrStdout().Write(text)
		}
		if err != nil {
			return err
		}
	}
	if len(report.Problems) > 0 {
		return errors.New("this host cannot run the configuration:\n" + strings.Join(report.Problems, "\n"))
	}
	return nil
}

func deliver(command *cobra.Command, member *configgen.Member, path string) error {
	if path == "" {
		return member.Print(command.OutOrStdout())
	}
	return member.Save(path)
}
