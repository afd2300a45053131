// Package cli is pgbatonctl. It reads etcd, and changes things only by asking
// a member.
package cli

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/config"
)

const readTimeout = 5 * time.Second

// A Terminal is where commands read answers and write.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
}

type app struct {
	answers *bufio.Scanner
	out     io.Writer

	configFile, dcsURL string
	insecure           bool
	local              *config.Local
}

// Run runs a command line and returns its exit code: 1 for a failure, 2 for bad usage.
func Run(ctx context.Context, args []string, terminal Terminal) int {
	a := &app{answers: bufio.NewScanner(terminal.In), out: terminal.Out}
	wellFormed := false
	root := &cobra.Command{
		Use:           "pgbatonctl",
		Short:         "Show and steer pgbaton clusters",
		SilenceErrors: true,
		SilenceUsage:  true,
		// Cobra has checked the flags and arguments by now.
		PersistentPreRun: func(*cobra.Command, []string) { wellFormed = true },
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.configFile, "config-file", "c", os.Getenv("PATRONICTL_CONFIG_FILE"), "configuration `file`; a member's own will do")
	flags.StringVarP(&a.dcsURL, "dcs-url", "d", "", "etcd to use, as etcd3://host:port/namespace (default $DCS_URL)")
	flags.StringVar(&a.dcsURL, "dcs", "", "same as --dcs-url")
	flags.BoolVarP(&a.insecure, "insecure", "k", false, "do not verify members' TLS certificates")
	root.AddCommand(a.listCommand(), a.switchoverCommand(), a.versionCommand())
	root.SetArgs(args)
	root.SetOut(terminal.Out)
	root.SetErr(terminal.Err)

	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case wellFormed:
		root.PrintErrf("Error: %v\n", err)
		return 1
	default:
		root.PrintErrf("Error: %v\nTry '%s --help'.\n", err, command.CommandPath())
		return 2
	}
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
	if len(a.local.Etcd.Endpoints) == 0 {
		return errors.New("no etcd is configured; pass -c with a member's configuration file, or -d etcd3://host:port")
	}
	return nil
}

// scopes loads the configuration and returns the clusters named, or else its own.
func (a *app) scopes(named []string) ([]string, error) {
	if err := a.loadConfig(); err != nil {
		return nil, err
	}
	if len(named) > 0 {
		return named, nil
	}
	if a.local.Scope == "" {
		return nil, errors.New("no cluster is named; give its name as an argument, or set scope in the configuration")
	}
	return []string{a.local.Scope}, nil
}

func (a *app) read(ctx context.Context, scope string) (*dcs.Snapshot, error) {
	store, err := dcs.Open(dcs.Options{Etcd: a.local.Etcd, Namespace: a.local.Namespace, Scope: scope, Log: hclog.NewNullLogger()})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	snapshot, err := store.Read(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read cluster %q from etcd at %s: %w", scope, strings.Join(a.local.Etcd.Endpoints, ", "), err)
	}
	return snapshot, nil
}

func (a *app) client(apiURL, secret string) api.Client {
	client := api.Client{URL: apiURL, TLS: &tls.Config{InsecureSkipVerify: a.insecure}}
	for _, credential := range []config.Credential{a.local.Ctl.Auth, a.local.REST.Auth, api.SecretCredential(secret)} {
		if credential != (config.Credential{}) {
			client.Credential = credential
			break
		}
	}
	return client
}

func (a *app) printf(format string, args ...any) { _, _ = fmt.Fprintf(a.out, format, args...) }

// ask returns the user's answer, or preset for an empty line.
func (a *app) ask(question, preset string) (string, error) {
	a.printf("%s: ", question)
	if !a.answers.Scan() {
		return "", errors.New("no answer was given; use --force to run without questions")
	}
	if answer := strings.TrimSpace(a.answers.Text()); answer != "" {
		return answer, nil
	}
	return preset, nil
}
