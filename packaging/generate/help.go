package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A command is what cobra's help says of one. Reading that keeps the generator out of the programs.
type command struct {
	Path        []string
	Description string
	Usage       []string
	Examples    []string
	Flags       []flag
	children    []string
}

type flag struct{ Names, Value, Meaning string }

var (
	heading  = regexp.MustCompile(`^[A-Z][A-Za-z ]*:$`)
	flagLine = regexp.MustCompile(`^ {2,6}((?:-\w, )?--[\w-]+)(\S*(?: \S+)*) {2,}(.*)$`)
)

// walk returns the command at path, then all those below it.
func walk(help func(path []string) (string, error), path []string) ([]command, error) {
	text, err := help(path)
	if err != nil {
		return nil, err
	}
	c, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("the help of %q: %w", path, err)
	}
	c.Path = path
	all := []command{c}
	for _, child := range c.children {
		// The shells' own pages would bury the rest.
		if child == "help" || slices.Equal(path, []string{"completion"}) {
			continue
		}
		below, err := walk(help, append(slices.Clone(path), child))
		if err != nil {
			return nil, err
		}
		all = append(all, below...)
	}
	return all, nil
}

func parse(help string) (c command, err error) {
	description, rest, found := strings.Cut(help, "\n\nUsage:\n")
	if !found {
		return c, fmt.Errorf("no usage in %q", help)
	}
	c.Description = description
	section := "Usage:"
	for line := range strings.SplitSeq(rest, "\n") {
		text := strings.TrimSpace(line)
		switch {
		case heading.MatchString(line):
			section = line
		case text == "" || strings.HasPrefix(line, `Use "`) || section == "Global Flags:":
		case section == "Usage:":
			c.Usage = append(c.Usage, text)
		case section == "Examples:":
			c.Examples = append(c.Examples, line)
		case section == "Available Commands:":
			c.children = append(c.children, strings.Fields(text)[0])
		case section == "Flags:" && flagLine.MatchString(line):
			match := flagLine.FindStringSubmatch(line)
			c.Flags = append(c.Flags, flag{Names: match[1], Value: match[2], Meaning: match[3]})
		case section == "Flags:" && len(c.Flags) > 0:
			c.Flags[len(c.Flags)-1].Meaning += " " + text
		case section == "Aliases:":
			c.Description += "\n\nAliases: " + text
		default:
			return c, fmt.Errorf("cannot place %q, under %q", line, section)
		}
	}
	return c, nil
}
