// Package manualtest reads the manual's tables, for tests that compare them with the code.
package manualtest

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Text is a Markdown page, or a part of one.
type Text string

// Root returns the top of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, missing := os.Stat(filepath.Join(dir, "go.mod")); missing == nil {
			return dir
		}
	}
	t.Fatalf("cannot find go.mod: %v", err)
	return ""
}

// Read returns a file by its path in the checkout.
func Read(t testing.TB, path string) Text {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	return Text(text)
}

// Section returns what stands under a heading of the second level.
func (text Text) Section(t testing.TB, heading string) Text {
	t.Helper()
	_, rest, found := strings.Cut(string(text), "\n## "+heading+"\n")
	if !found {
		t.Fatalf("the page has no section %q", heading)
	}
	section, _, _ := strings.Cut(rest, "\n## ")
	return Text(section)
}

// Rows returns the cells of every table whose first column has this title.
func (text Text) Rows(t testing.TB, title string) (rows [][]Text) {
	t.Helper()
	for _, table := range regexp.MustCompile(`(?m)^\| `+title+` \|.*\n\|-.*\n((?:\|.*\n)+)`).FindAllStringSubmatch(string(text), -1) {
		for line := range strings.Lines(table[1]) {
			var row []Text
			for _, cell := range cellPattern.FindAllStringSubmatch(strings.TrimSpace(line)[1:], -1) {
				row = append(row, Text(strings.TrimSpace(cell[1])))
			}
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		t.Fatalf("there is no table of %q", title)
	}
	return rows
}

// Names returns the code in the first column of those tables.
func (text Text) Names(t testing.TB, title string) (names []string) {
	t.Helper()
	for _, row := range text.Rows(t, title) {
		names = append(names, row[0].Code()...)
	}
	return names
}

var (
	cellPattern = regexp.MustCompile(`((?:\\\||[^|])*)\|`)
	codePattern = regexp.MustCompile("`([^`]+)`")
)

// Find returns the first group of each match.
func (text Text) Find(pattern *regexp.Regexp) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	return found
}

// Code returns each piece between backquotes.
func (text Text) Code() []string { return text.Find(codePattern) }

// Keys is Code for dotted keys, of which one that begins with a dot is in the section of the one before.
func (text Text) Keys() []string {
	keys := text.Code()
	for i, key := range keys {
		if i > 0 && strings.HasPrefix(key, ".") {
			keys[i] = strings.TrimSuffix(keys[i-1], filepath.Ext(keys[i-1])) + key
		}
	}
	return keys
}

// Literal returns the value of a cell that is one piece of code, and nothing else.
func (text Text) Literal() (value string, ok bool) {
	value = strings.Trim(string(text), "`")
	return value, string(text) == "`"+value+"`" && !strings.Contains(value, "`")
}

// Same reports what only one of the two lists has.
func Same(t testing.TB, what string, documented, actual []string) {
	t.Helper()
	for _, name := range actual {
		if !slices.Contains(documented, name) {
			t.Errorf("the manual lacks the %s %s", what, name)
		}
	}
	for _, name := range documented {
		if !slices.Contains(actual, name) {
			t.Errorf("the manual has the %s %s, which does not exist", what, name)
		}
	}
}

var (
	flagPattern  = regexp.MustCompile("`(--?[a-z][a-z-]*)")
	usagePattern = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[a-z-]+).*?(?:\(default "?([^"\s]+)"?\))?$`)
)

// SameFlags compares the flags in a command's help, in both their forms, with the first column of a table.
// It returns the defaults that the help gives.
func SameFlags(t testing.TB, rows [][]Text, help string) (defaults map[string]string) {
	t.Helper()
	var documented, actual []string
	for _, row := range rows {
		documented = append(documented, row[0].Find(flagPattern)...)
	}
	defaults = map[string]string{}
	for _, match := range usagePattern.FindAllStringSubmatch(help, -1) {
		if short, long := match[1], match[2]; long != "--help" {
			actual, defaults[long] = append(actual, strings.Fields(short+" "+long)...), match[3]
		}
	}
	Same(t, "flag", documented, actual)
	return defaults
}

// Pages returns the paths of the README and of everything in docs.
func Pages(t testing.TB) []string {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(Root(t), "docs"))
	if err != nil {
		t.Fatal(err)
	}
	pages := []string{"README.md"}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".md" {
			pages = append(pages, "docs/"+entry.Name())
		}
	}
	return pages
}
