package api

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A HistoryEntry is the end of one timeline.
type HistoryEntry struct {
	Timeline wal.Timeline
	LSN      wal.LSN
	Reason   string
	// Timestamp and NewLeader are empty if nobody recorded them.
	Timestamp, NewLeader string
	// Takeover is nil unless a pgbaton member began the next timeline.
	Takeover *cluster.Takeover
}

// MarshalJSON gives Patroni's list, with the cause and the seconds taken after its fields.
func (e HistoryEntry) MarshalJSON() ([]byte, error) {
	fields := []any{e.Timeline, uint64(e.LSN), e.Reason, e.Timestamp, e.NewLeader}
	switch {
	case e.Takeover != nil:
		fields = append(fields, e.Takeover.Cause, e.Takeover.Took.Round(time.Millisecond).Seconds())
	case e.NewLeader == "" && e.Timestamp == "":
		fields = fields[:3]
	case e.NewLeader == "":
		fields = fields[:4]
	}
	return json.Marshal(fields)
}

// History returns /history, oldest first, joined with what pgbaton knows of each change of leader.
func History(stored *dcs.Snapshot) []HistoryEntry {
	var rows [][]json.RawMessage
	_ = json.Unmarshal(stored.History, &rows) // it is absent, or has been checked
	entries := make([]HistoryEntry, len(rows))
	for i, row := range rows {
		e := &entries[i]
		fields := []any{&e.Timeline, &e.LSN, &e.Reason, &e.Timestamp, &e.NewLeader}
		for j := range min(len(row), len(fields)) {
			_ = json.Unmarshal(row[j], fields[j]) // a malformed field stays empty
		}
	}
	for i := range entries {
		e := &entries[i]
		// A promotion skips the numbers of abandoned timelines, and no entry tells the newest.
		began := func(t cluster.Takeover) bool {
			if i+1 < len(entries) {
				return t.Timeline == entries[i+1].Timeline
			}
			return t.Timeline == e.Timeline+1 || t.Timeline > e.Timeline && e.NewLeader != ""
		}
		if found := slices.IndexFunc(stored.Takeovers.Latest, func(t cluster.Takeover) bool {
			return began(t) && cmp.Or(e.NewLeader, t.To) == t.To
		}); found >= 0 {
			e.Takeover = &stored.Takeovers.Latest[found]
			e.NewLeader = e.Takeover.To
		}
	}
	return entries
}

func (s *server) serveHistory(w http.ResponseWriter, _ *http.Request) {
	writeDocument(w, History(s.node.Snapshot().Stored))
}
