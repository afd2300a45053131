package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	prettytable "github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

// A format is the value of --format.
type format string

// A table is ready for any format.
type table struct {
	columns []column
	rows    [][]any
	// sparse leaves empty cells out of json and yaml.
	sparse bool
	// delimiter replaces the tab of tsv.
	delimiter string
	// These are for the pretty format only.
	title   string
	footers []string
}

type column struct {
	name string
	// These are for the pretty format only. An empty heading is the name.
	heading            string
	alignRight, hidden bool
}

// columnsNamed takes names with commas between them.
func columnsNamed(list string) (columns []column) {
	for name := range strings.SplitSeq(list, ",") {
		columns = append(columns, column{name: name})
	}
	return columns
}

func (a *app) show(t table, f format) error {
	switch f {
	case "pretty":
		a.print(t.pretty())
	case "tsv":
		a.print(t.tsv())
	default:
		return a.showDocument(t.objects(), f)
	}
	return nil
}

func (t table) objects() []map[string]any {
	objects := make([]map[string]any, len(t.rows))
	for i, row := range t.rows {
		objects[i] = map[string]any{}
		for j, cell := range row {
			if cell != "" || !t.sparse {
				objects[i][t.columns[j].name] = cell
			}
		}
	}
	return objects
}

func (t table) tsv() string {
	header := make([]any, len(t.columns))
	for i, c := range t.columns {
		header[i] = c.name
	}
	var lines strings.Builder
	for _, row := range append([][]any{header}, t.rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cellOnOneLine(cell)
		}
		lines.WriteString(strings.Join(cells, cmp.Or(t.delimiter, "\t")) + "\n")
	}
	return lines.String()
}

func (t table) pretty() string {
	writer := prettytable.NewWriter()
	writer.Style().Format.Header = text.FormatDefault
	var header prettytable.Row
	var layout []prettytable.ColumnConfig
	for i, c := range t.columns {
		align := text.AlignLeft
		if c.alignRight {
			align = text.AlignRight
		}
		header = append(header, printable(cmp.Or(c.heading, c.name)))
		layout = append(layout, prettytable.ColumnConfig{Number: i + 1, Align: align, AlignHeader: align, Hidden: c.hidden})
	}
	writer.AppendHeader(header)
	writer.SetColumnConfigs(layout)
	for _, row := range t.rows {
		var cells prettytable.Row
		for _, cell := range row {
			cells = append(cells, strings.Join(cellLines(cell), "\n"))
		}
		writer.AppendRow(cells)
	}
	lines := strings.Split(writer.Render(), "\n")
	title := "+" + printable(t.title)
	lines[0] = title + lines[0][min(text.StringWidthWithoutEscSequences(title), len(lines[0])-1):]
	for _, footer := range t.footers {
		lines = append(lines, " "+printable(footer))
	}
	return strings.Join(lines, "\n") + "\n"
}

// cellLines spells booleans and NULL as patronictl does, since scripts compare them.
func cellLines(cell any) []string {
	switch cell := cell.(type) {
	case nil:
		return []string{"None"}
	case bool:
		return []string{map[bool]string{true: "True", false: "False"}[cell]}
	case map[string]any:
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(cell)) {
			lines = append(lines, printable(fmt.Sprintf("%s: %v", name, cell[name])))
		}
		return lines
	}
	return printableLines(fmt.Sprint(cell))
}

func cellOnOneLine(cell any) string {
	line := strings.Join(cellLines(cell), ", ")
	if _, isTags := cell.(map[string]any); isTags {
		return "{" + line + "}"
	}
	return line
}

func cellIf(present bool, value any) any {
	if !present {
		return ""
	}
	return value
}
