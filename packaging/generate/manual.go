package main

import (
	_ "embed"
	"io"
	"strings"
	"text/template"
)

//go:embed manual.1.tmpl
var layout string

// writeManual writes one page for a program and all its commands, of which the first is the program itself.
func writeManual(out io.Writer, program, version, date string, commands []command) error {
	summary, _, _ := strings.Cut(commands[0].Description, "\n")
	functions := template.FuncMap{"roff": roff, "upper": strings.ToUpper, "join": strings.Join}
	return template.Must(template.New("").Funcs(functions).Parse(layout)).Execute(out, struct {
		Program, Version, Date, Summary string
		Root                            command
		Commands                        []command
	}{program, version, date, strings.TrimSuffix(summary, "."), commands[0], commands[1:]})
}

var escaper = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`)

// roff keeps text from being read as requests. An empty line starts a paragraph.
func roff(text string) string {
	lines := strings.Split(escaper.Replace(strings.TrimRight(text, "\n")), "\n")
	for i, line := range lines {
		switch {
		case line == "":
			lines[i] = ".PP"
		case line[0] == '.':
			lines[i] = `\&` + line
		}
	}
	return strings.Join(lines, "\n")
}
