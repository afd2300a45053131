package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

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

// printable keeps text from the cluster from breaking a row or steering the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}

func printableLines(s string) []string {
	lines := strings.Split(s, "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return lines
}
