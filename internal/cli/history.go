package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
)

func (a *app) historyCommand() *cobra.Command {
	var f *format
	command := &cobra.Command{
		Use:   "history [CLUSTER]",
		Short: "Show each change of leader, with its cause and how long it took",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onCluster(func(_ context.Context, s *session, _ []string) error {
			return s.show(historyTable(api.History(s.Snapshot)), *f)
		}),
	}
	f = addFormatFlag(command, "f", "pretty")
	return command
}

func historyTable(entries []api.HistoryEntry) table {
	t := table{sparse: true, columns: []column{
		{name: "TL", alignRight: true}, {name: "LSN", alignRight: true}, {name: "Reason"}, {name: "Timestamp"}, {name: "New Leader"},
		{name: "Cause"}, {name: "Duration", heading: "Duration (s)", alignRight: true},
	}}
	for _, e := range entries {
		var cause, seconds any = "", ""
		if e.Takeover != nil {
			cause, seconds = e.Takeover.Cause, float64(e.Takeover.Took.Milliseconds())/1000
		}
		t.rows = append(t.rows, []any{uint32(e.Timeline), uint64(e.LSN), e.Reason, e.Timestamp, e.NewLeader, cause, seconds})
	}
	return t
}
