package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/internal/manualtest"
)

func TestTheManualListsTheGlobalFlags(t *testing.T) {
	manualtest.SameFlags(t, manualtest.Read(t, "docs/cli.md").Rows(t, "Global flag"), new(app).rootCommand().PersistentFlags().FlagUsages())
}

// A command in a block must be complete. One within a sentence may be only a name, unless it has flags.
func TestTheManualsCommandsAreWellFormed(t *testing.T) {
	inBlock := regexp.MustCompile("(?m)^[^`|\n]*?\\bpgbatonctl ([^#`\n]+)(?:#.*)?$")
	inSentence := regexp.MustCompile("`pgbatonctl ([a-z-]+ [^`]*--[^`]+)`")
	for _, page := range manualtest.Pages(t) {
		text := manualtest.Read(t, page)
		lines := text.Find(inSentence)
		for _, block := range text.Find(regexp.MustCompile("(?s)```sh\n(.*?)```")) {
			lines = append(lines, manualtest.Text(block).Find(inBlock)...)
		}
		for _, line := range lines {
			command, args, err := new(app).rootCommand().Find(strings.Fields(line))
			if err == nil {
				err = command.ParseFlags(args)
			}
			if err == nil {
				err = command.ValidateArgs(command.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: pgbatonctl %s: %v", page, line, err)
			}
		}
	}
}
