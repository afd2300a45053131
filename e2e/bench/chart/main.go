// Command chart draws docs/benchmarks.svg from the table of write gaps in
// docs/benchmarks.md, so that each figure is kept in one place.
package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"log"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const pagePath, chartPath = "docs/benchmarks.md", "docs/benchmarks.svg"

// The columns that are drawn, and their colours.
var systems = []struct{ Column, Colour string }{
	{"pgbaton", "#1565c0"}, {"Patroni, tuned", "#e08a1e"}, {"Patroni, defaults", "#8a8f98"},
}

// The layout, in pixels.
const (
	plotLeft, plotWidth = 300, 480
	top, barHeight      = 64, 13
	groupHeight         = 50
	longestSeconds      = 45
)

type bar struct {
	X, Y, Width   int
	Colour, Label string
}

type group struct {
	Title string
	Y     int
	Bars  []bar
}

//go:embed chart.svg.tmpl
var layout string

func main() {
	page, err := os.ReadFile(pagePath)
	if err != nil {
		log.Fatalf("%v: run this from the top of the checkout", err)
	}
	chart, err := draw(string(page))
	if err == nil {
		err = os.WriteFile(chartPath, chart, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func draw(page string) ([]byte, error) {
	groups, err := readGroups(page)
	if err != nil {
		return nil, err
	}
	var chart bytes.Buffer
	err = template.Must(template.New("").Funcs(template.FuncMap{"add": func(a, b int) int { return a + b }}).Parse(layout)).Execute(&chart, struct {
		Height int
		Groups []group
		Legend []bar
	}{top + len(groups)*groupHeight, groups, legend()})
	return chart.Bytes(), err
}

func legend() (keys []bar) {
	for i, s := range systems {
		keys = append(keys, bar{X: plotLeft + 140*i, Colour: s.Colour, Label: s.Column})
	}
	return keys
}

var (
	gapTable = regexp.MustCompile(`(?m)^\| Fault \| pgbaton \|.*\n.*\n(?:\|.*\n)+`)
	gapCell  = regexp.MustCompile(`^([\d.]+) s`)
)

// readGroups leaves out the faults that not every system was put through.
func readGroups(page string) (groups []group, err error) {
	var table [][]string
	for line := range strings.Lines(gapTable.FindString(page)) {
		table = append(table, strings.Split(strings.Trim(line, "| \n"), " | "))
	}
	if table == nil {
		return nil, fmt.Errorf("%s has no table that begins with the columns Fault and pgbaton", pagePath)
	}
	for _, cells := range table[2:] {
		g := group{Title: cells[0], Y: top + len(groups)*groupHeight}
		for i, s := range systems {
			if column := slices.Index(table[0], s.Column); column < 0 {
				return nil, fmt.Errorf("the table of write gaps has no column %q", s.Column)
			} else if column < len(cells) {
				g.Bars = append(g.Bars, barOf(cells[column], s.Colour, g.Y+i*barHeight)...)
			}
		}
		if len(g.Bars) == len(systems) {
			groups = append(groups, g)
		}
	}
	return groups, nil
}

func barOf(cell, colour string, y int) []bar {
	cell = strings.Trim(cell, "*")
	match := gapCell.FindStringSubmatch(cell)
	if match == nil {
		return nil
	}
	seconds, _ := strconv.ParseFloat(match[1], 64) // the pattern admits only numbers
	return []bar{{X: plotLeft, Y: y, Width: int(math.Ceil(seconds * plotWidth / longestSeconds)), Colour: colour, Label: cell}}
}
