// Package cli is pgbatonctl. It reads etcd, and changes things by asking a
// member. It writes to etcd only to remove a cluster or a member, or when no member answers.
package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/config"
)

// A Terminal is where commands read answers and write.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
}

type app struct {
	Terminal
	answers *bufio.Reader

	configFile, dcsURL string
	insecure           bool
	// force skips every question that has a safe answer.
	force bool
	local *config.Local
	// wellFormed is set once the flags and arguments have been checked.
	wellFormed bool
}

// Run runs a command line and returns its exit code: 1 for a failure, 2 for bad usage.
func Run(ctx context.Context, args []string, terminal Terminal) int {
	a := &app{Terminal: terminal, answers: bufio.NewReader(terminal.In)}
	root := a.rootCommand()
	root.AddCommand(a.chartCommand())
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	a.complain(err)
	if a.local != nil && a.local.Ctl.Unreadable != nil {
		root.PrintErrf("If a member refused the request, this may be why: %v\n", a.local.Ctl.Unreadable)
	}
	if a.wellFormed {
		return 1
	}
	root.PrintErrf("Try '%s --help'.\n", command.CommandPath())
	return 2
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "pgbatonctl",
		Short:         "Show and steer pgbaton clusters",
		SilenceErrors: true,
		SilenceUsage:  true,
		// So -c and -d can mean one thing before "query", and another after it.
		TraverseChildren: true,
		Args:             cobra.NoArgs,
		RunE:             func(command *cobra.Command, _ []string) error { return command.Help() },
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("group") {
				return errors.New("--group is for Citus, which pgbaton does not support; leave it out")
			}
			err := command.ValidateFlagGroups()
			a.wellFormed = err == nil
			return err
		},
	}
	a.addSourceFlags(root.PersistentFlags().StringVarP, "c", "d")
	flags := root.PersistentFlags()
	flags.StringVar(&a.dcsURL, "dcs", "", "same as --dcs-url")
	flags.BoolVarP(&a.insecure, "insecure", "k", false, "do not verify members' TLS certificates")
	flags.Int("group", 0, "")
	flags.Lookup("group").Hidden = true
	root.AddCommand(
		a.listCommand(), a.topologyCommand(), a.historyCommand(), a.explainCommand(), a.slotsCommand(), a.dsnCommand(), a.queryCommand(),
		a.switchoverCommand(), a.failoverCommand(), a.restartCommand(), a.reloadCommand(), a.reinitCommand(), a.flushCommand(),
		a.pauseCommand(), a.resumeCommand(), a.showConfigCommand(), a.editConfigCommand(),
		a.demoteClusterCommand(), a.promoteClusterCommand(), a.removeCommand(), a.versionCommand(),
	)
	for _, command := range root.Commands() {
		a.addCompletions(command)
	}
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	return root
}

func (a *app) addSourceFlags(add func(to *string, name, short, preset, usage string), configShort, dcsShort string) {
	add(&a.configFile, "config-file", configShort, os.Getenv("PATRONICTL_CONFIG_FILE"), "configuration `file`; a member's own will do")
	add(&a.dcsURL, "dcs-url", dcsShort, "", "etcd to use, as etcd3://host:port/namespace (default $DCS_URL)")
}

func (a *app) addForceFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.force, "force", false, "ask no questions")
}

func addSlotLossFlag(command *cobra.Command, accept *bool) {
	command.Flags().BoolVar(accept, "accept-slot-loss", false, "go on even if logical slots are not ready on the candidate, and lose them")
}

func (a *app) loadConfig() (err error) {
	path := a.configFile
	if dir, err := os.UserConfigDir(); path == "" && err == nil {
		usual := filepath.Join(dir, "patroni", "patronictl.yaml")
		if _, err := os.Stat(usual); err == nil {
			path = usual
		}
	}
	if a.local, err = config.LoadClient(path, os.Environ()); err != nil {
		return err
	}
	if a.insecure {
		a.local.Ctl.TLS.InsecureSkipVerify = true
	}
	if a.dcsURL == "" {
		a.dcsURL = os.Getenv("DCS_URL")
	}
	if a.dcsURL != "" {
		etcd, namespace, err := config.ParseDCSURL(a.dcsURL)
		if err != nil {
			return err
		}
		a.local.Etcd = etcd
		if namespace != "" {
			a.local.Namespace = namespace
		}
	}
	if len(a.local.Etcd.Endpoints) == 0 && a.local.Etcd.SRV == "" {
		return errors.New("no etcd is configured; pass -c with a member's configuration file, or -d etcd3://host:port")
	}
	return nil
}

// scopes loads the configuration and returns the clusters named, or else its own.
func (a *app) scopes(named []string) ([]string, error) {
	if err := a.loadConfig(); err != nil {
		return nil, err
	}
	if len(named) == 0 && a.local.Scope == "" {
		return nil, errors.New("no cluster is named; give its name as an argument, or set scope in the configuration")
	}
	if len(named) == 0 {
		return []string{a.local.Scope}, nil
	}
	for _, scope := range named {
		// A name such as "." would stand for the keys of every cluster.
		if !filepath.IsLocal(scope) || filepath.Clean(scope) == "." {
			return nil, fmt.Errorf("%q is not the name of a cluster; give its scope", scope)
		}
	}
	return named, nil
}

func (a *app) print(text string) { _, _ = io.WriteString(a.Out, text) }

// say prints one line, whatever text from the cluster is in it.
func (a *app) say(format string, args ...any) {
	a.print(printable(fmt.Sprintf(format, args...)) + "\n")
}

func (a *app) warn(format string, args ...any) {
	_, _ = fmt.Fprintln(a.Err, "Warning: "+printable(fmt.Sprintf(format, args...)))
}

func (a *app) complain(err error) {
	_, _ = fmt.Fprintln(a.Err, "Error: "+strings.Join(printableLines(err.Error()), "\n"))
}
