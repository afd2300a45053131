package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/dcs"
)

// completionTimeout keeps an etcd that is down from hanging the shell.
const completionTimeout = 2 * time.Second

// addCompletions completes the clusters and members that a command's usage line and flags name.
func (a *app) addCompletions(command *cobra.Command) {
	command.ValidArgsFunction = func(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		var words []string
		switch {
		case len(args) == 0 || strings.Contains(command.Use, "CLUSTER..."):
			words = a.clusterNames(command.Context())
		case strings.Contains(command.Use, "MEMBER..."):
			words = a.memberNames(command.Context(), args)
		}
		if len(args) > 0 && command.Name() == "flush" {
			words = append(words, flushTargets...)
		}
		return completions(slices.DeleteFunc(words, func(word string) bool { return slices.Contains(args, word) }), prefix)
	}
	for _, flag := range []string{"member", "leader", "primary", "candidate"} {
		// This fails for the flags that the command lacks.
		_ = command.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			return completions(a.memberNames(command.Context(), args), prefix)
		})
	}
}

func completions(words []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, prefix) || word != printable(word) }),
		cobra.ShellCompDirectiveNoFileComp
}

func (a *app) clusterNames(ctx context.Context) []string {
	if a.loadConfig() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	scopes, _ := dcs.ListScopes(ctx, a.storeOptions("")) // etcd may let this user see only one cluster
	if own := a.local.Scope; own != "" && !slices.Contains(scopes, own) {
		scopes = append(scopes, own)
	}
	return scopes
}

func (a *app) memberNames(ctx context.Context, args []string) (found []string) {
	scopes, err := a.scopes(args[:min(1, len(args))])
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	_ = a.visit(ctx, scopes[0], func(s *session) error { // a shell has nowhere to show an error
		found = names(allMembers(s.View))
		return nil
	})
	return found
}
