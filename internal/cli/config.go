package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/config"
)

const maxConfigBytes = mebibyte

func (a *app) showConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show-config [CLUSTER]",
		Short: "Print the configuration that all members share",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onCluster(func(_ context.Context, s *session, _ []string) error {
			text, err := s.storedYAML()
			s.print(text)
			return err
		}),
	}
}

var errUnreadableConfig = errors.New("/config in etcd is not JSON; store another with `pgbatonctl edit-config --replace FILE`")

func (s *session) storedYAML() (string, error) {
	if s.View.Version.Config == 0 {
		return "", fmt.Errorf("cluster %q has no configuration in etcd; check its name, or start a member", s.scope)
	}
	text, err := jsonToYAML(s.Config)
	if err != nil {
		return "", errUnreadableConfig
	}
	return text, nil
}

type configEdit struct {
	set, parameters []string
	apply, replace  string
	quiet           bool
}

func (a *app) editConfigCommand() *cobra.Command {
	var e configEdit
	command := &cobra.Command{
		Use:   "edit-config [CLUSTER]",
		Short: "Change the configuration that all members share",
		Args:  cobra.MaximumNArgs(1),
		RunE:  a.onCluster(e.run),
	}
	flags := command.Flags()
	flags.StringArrayVarP(&e.set, "set", "s", nil, "set `a.b=value`; an empty value deletes")
	flags.StringArrayVarP(&e.parameters, "pg", "p", nil, "set a PostgreSQL parameter: `name=value`")
	flags.StringVar(&e.apply, "apply", "", "merge in this `file`; - for standard input")
	flags.StringVar(&e.replace, "replace", "", "start from this `file`; - for standard input")
	flags.BoolVarP(&e.quiet, "quiet", "q", false, "do not show the changes")
	a.addForceFlag(command)
	return command
}

func (e *configEdit) run(ctx context.Context, s *session, _ []string) error {
	if (e.apply == "-" || e.replace == "-") && !s.force {
		return errors.New("standard input cannot carry both the configuration and the answer; add --force")
	}
	before, err := s.storedYAML()
	if err != nil && (e.replace == "" || !errors.Is(err, errUnreadableConfig)) {
		return err
	}
	if e.apply == "" && e.replace == "" && len(e.set)+len(e.parameters) == 0 {
		return e.runEditor(ctx, s, before)
	}
	changed, err := e.applyFlags(s)
	if err != nil {
		return err
	}
	return e.review(ctx, s, before, changed)
}

func (e *configEdit) applyFlags(s *session) (document []byte, err error) {
	document = s.Config
	if e.replace != "" {
		text, err := s.readFile(e.replace, maxConfigBytes)
		if err != nil {
			return nil, err
		}
		if document, err = readDocument(e.replace, text); err != nil {
			return nil, err
		}
	}
	if e.apply != "" {
		text, err := s.readFile(e.apply, maxConfigBytes)
		if err != nil {
			return nil, err
		}
		if document, err = applyDocument(document, e.apply, text); err != nil {
			return nil, err
		}
	}
	assignments := slices.Clone(e.set)
	for _, parameter := range e.parameters {
		assignments = append(assignments, parametersPath+parameter)
	}
	for _, assignment := range assignments {
		if document, err = applyAssignment(document, assignment); err != nil {
			return nil, err
		}
	}
	return document, nil
}

// review checks a change, shows it, and stores it if the user agrees.
func (e *configEdit) review(ctx context.Context, s *session, before string, changed []byte) error {
	after, err := jsonToYAML(changed)
	if err != nil {
		return err
	}
	if after == before {
		s.say("Not changed")
		return nil
	}
	dynamic, err := config.CheckChange(s.Config, changed)
	if err != nil {
		return err
	}
	if !e.quiet {
		s.print(udiff.Unified("", "", before, after))
	}
	for _, warning := range dynamic.Warnings {
		if !slices.Contains(s.Dynamic.Warnings, warning) {
			s.warn("%s", warning)
		}
	}
	if err := s.confirm("Apply these changes?"); errors.Is(err, errDeclined) {
		return nil
	} else if err != nil {
		return err
	}
	if err := s.putConfig(ctx, changed); err != nil {
		return err
	}
	s.say("Configuration changed")
	return nil
}

// putConfig replaces the /config that was read. It goes through a pgbaton
// member if it can, since only a member can have PostgreSQL check the parameters.
func (s *session) putConfig(ctx context.Context, document []byte) error {
	revision := s.View.Version.Config
	err := s.callAny(ctx, pgbatonMembers(s.View), func(ctx context.Context, client api.Client) error {
		return client.PutConfig(ctx, document, revision)
	})
	if errors.Is(err, errNobodyAnswers) {
		s.warn("no pgbaton member answers, so the change goes to etcd directly, and PostgreSQL has not checked its parameters")
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		err = s.store.PutConfig(ctx, document, revision)
	}
	if errors.Is(err, dcs.ErrChanged) || refusedWith(err, http.StatusConflict, "") {
		return errors.New("someone else has changed the configuration meanwhile, so yours was not stored; run the command again")
	}
	return err
}
