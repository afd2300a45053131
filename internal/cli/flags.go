package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// A choice is the value of a flag that takes one of a few words.
type choice[T ~string] struct {
	value *T
	words []string
}

func (c choice[T]) String() string { return string(*c.value) }
func (c choice[T]) Type() string   { return "name" }

func (c choice[T]) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return errors.New("choose " + strings.Join(c.words, ", "))
	}
	*c.value = T(word)
	return nil
}

func addChoiceFlag[T ~string](command *cobra.Command, value *T, name, short string, words ...string) {
	command.Flags().VarP(choice[T]{value, words}, name, short, strings.Join(words, ", "))
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func addFormatFlag(command *cobra.Command, short string, preset format) *format {
	addChoiceFlag(command, &preset, "format", short, "pretty", "tsv", "json", "yaml", "yml")
	return &preset
}

func (a *app) addForceFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.force, "force", false, "ask no questions")
}

func addSlotLossFlag(command *cobra.Command, accept *bool) {
	command.Flags().BoolVar(accept, "accept-slot-loss", false, "go on even if logical slots are not ready on the candidate, and lose them")
}
