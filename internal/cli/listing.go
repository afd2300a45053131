package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"go.yaml.in/yaml/v3"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const mebibyte = 1 << 20

var roleTitles = map[api.Role]string{
	api.RoleLeader: "Leader", api.RoleSyncStandby: "Sync Standby",
	api.RoleQuorumStandby: "Quorum Standby", api.RoleReplica: "Replica",
}

// A listing is the member table, ready for any format. An empty cell is "".
type listing struct {
	title   string
	columns []string
	rows    [][]any
	footers []string
}

func newListing(scope string, view *cluster.View, extended bool) listing {
	doc := api.DescribeCluster(scope, view)
	identifier := "uninitialized"
	if view.Version.Initialize != 0 {
		identifier = "initializing"
	}
	l := listing{
		title:   fmt.Sprintf(" Cluster: %s (%s) ", scope, cmp.Or(view.SystemID, identifier)),
		columns: []string{"Cluster", "Member", "Host", "Role", "State", "TL", "Receive LSN", "Receive Lag", "Replay LSN", "Replay Lag"},
	}
	if extended {
		l.columns = append(l.columns, "Pending restart", "Pending restart reason", "Scheduled restart")
	}
	showTags := extended || slices.ContainsFunc(doc.Members, func(m api.Member) bool { return len(m.Tags) > 0 })
	if showTags {
		l.columns = append(l.columns, "Tags")
	}
	if doc.Paused {
		l.footers = append(l.footers, "Maintenance mode: on")
	}
	showPorts := portsMatter(doc.Members)
	for _, m := range doc.Members {
		host := m.Host
		if showPorts && host != "" {
			host = net.JoinHostPort(host, strconv.Itoa(m.Port))
		}
		row := []any{
			scope, m.Name, host, roleTitles[m.Role], m.State, cellIf(m.Timeline != 0, uint32(m.Timeline)),
			m.ReceiveLSN, lagCell(m.ReceiveLag), m.ReplayLSN, lagCell(m.ReplayLag),
		}
		if extended {
			row = append(row, "", "", "")
		}
		if showTags {
			row = append(row, cellIf(len(m.Tags) > 0, m.Tags))
		}
		l.rows = append(l.rows, row)
		if m.Doing != "" || m.Progress != nil {
			l.footers = append(l.footers, m.Name+": "+strings.TrimSpace(m.Doing+describeProgress(m.Progress)))
		}
	}
	return l
}

func portsMatter(members []api.Member) bool {
	seen := map[string]bool{}
	for _, m := range members {
		if m.Host != "" && (m.Port != 5432 || seen[m.Host]) {
			return true
		}
		seen[m.Host] = true
	}
	return false
}

func cellIf(present bool, value any) any {
	if !present {
		return ""
	}
	return value
}

func lagCell(lag *api.ByteLag) any {
	switch {
	case lag == nil:
		return ""
	case !lag.Known:
		return api.Unknown
	default:
		return uint64(math.Round(float64(lag.Bytes) / mebibyte))
	}
}

func describeProgress(p *cluster.Progress) string {
	if p == nil || p.Total == 0 {
		return ""
	}
	percent := min(100*float64(p.Done)/float64(p.Total), 100)
	return fmt.Sprintf(" (%d%%, %d of %d MiB)", int(percent), p.Done/mebibyte, p.Total/mebibyte)
}

func (l listing) render(f format) (string, error) {
	switch f {
	case "json":
		encoded, err := json.Marshal(l.objects())
		return string(encoded) + "\n", err
	case "yaml", "yml":
		encoded, err := yaml.Marshal(l.objects())
		return string(encoded), err
	case "tsv":
		return l.tsv(), nil
	default:
		return l.pretty(), nil
	}
}

func (l listing) objects() []map[string]any {
	objects := make([]map[string]any, len(l.rows))
	for i, row := range l.rows {
		objects[i] = map[string]any{}
		for j, cell := range row {
			if cell != "" {
				objects[i][l.columns[j]] = cell
			}
		}
	}
	return objects
}

func (l listing) tsv() string {
	lines := []string{strings.Join(l.columns, "\t")}
	for _, row := range l.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = strings.Join(cellLines(cell), ", ")
			if _, isTags := cell.(map[string]any); isTags {
				cells[i] = "{" + cells[i] + "}"
			}
		}
		lines = append(lines, strings.Join(cells, "\t"))
	}
	return strings.Join(lines, "\n") + "\n"
}

func (l listing) pretty() string {
	writer := table.NewWriter()
	writer.Style().Format.Header = text.FormatDefault
	var header table.Row
	var alignment []table.ColumnConfig
	for i, name := range l.columns[1:] {
		align := text.AlignLeft
		if name == "TL" || strings.HasSuffix(name, "LSN") || strings.HasSuffix(name, "Lag") {
			align = text.AlignRight
		}
		if strings.HasSuffix(name, "Lag") {
			name = "Lag"
		}
		header = append(header, name)
		alignment = append(alignment, table.ColumnConfig{Number: i + 1, Align: align, AlignHeader: align})
	}
	writer.AppendHeader(header)
	writer.SetColumnConfigs(alignment)
	for _, row := range l.rows {
		var cells table.Row
		for _, cell := range row[1:] {
			cells = append(cells, strings.Join(cellLines(cell), "\n"))
		}
		writer.AppendRow(cells)
	}
	lines := strings.Split(writer.Render(), "\n")
	title := "+" + printable(l.title)
	lines[0] = title + lines[0][min(text.StringWidthWithoutEscSequences(title), len(lines[0])-1):]
	for _, footer := range l.footers {
		lines = append(lines, " "+printable(footer))
	}
	return strings.Join(lines, "\n") + "\n"
}

// cellLines returns a line for each tag, or one for any other cell.
func cellLines(cell any) []string {
	tags, isTags := cell.(map[string]any)
	if !isTags {
		return []string{printable(fmt.Sprint(cell))}
	}
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		lines = append(lines, printable(fmt.Sprintf("%s: %v", name, tags[name])))
	}
	return lines
}

// printable keeps text from etcd from breaking a row or steering the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
