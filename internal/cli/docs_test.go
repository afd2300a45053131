package cli

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestTheManualListsEveryCommandAndFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	root := new(app).rootCommand()
	if rows := regexp.MustCompile("(?m)^\\| `[a-z-]+ \\[?CLUSTER").FindAll(manual, -1); len(rows) != len(root.Commands()) {
		t.Errorf("the manual has %d commands, not %d", len(rows), len(root.Commands()))
	}
	for _, command := range root.Commands() {
		row := fmt.Sprintf("\n| `%s` |", strings.ReplaceAll(command.Use, "|", `\|`))
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if root.PersistentFlags().Lookup(flag.Name) == nil {
				row += " `" + strings.TrimPrefix("-"+flag.Shorthand+"/--"+flag.Name, "-/") + "`"
			}
		})
		if !strings.Contains(string(manual), row+" |") {
			t.Errorf("the manual lacks the row%s |", row)
		}
	}
}
