package dcs

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// recordFormat rises when an older release could misread the record.
const recordFormat = 1

type storedRecord struct {
	Format int `json:"format"`
	cluster.Record
}

func parseRecord(data []byte) (*cluster.Record, error) {
	// The format is read alone, since a later one may give other fields new types.
	var header struct {
		Format float64 `json:"format"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return nil, err
	}
	if header.Format > recordFormat {
		return nil, ErrNewerFormat
	}
	if header.Format != recordFormat {
		return nil, errors.New("it names no known format")
	}
	var stored storedRecord
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	if err := stored.Check(); err != nil {
		return nil, err
	}
	return &stored.Record, nil
}

// syncValue is Patroni's /sync.
type syncValue struct {
	Leader   string  `json:"leader"`
	Quorum   int     `json:"quorum"`
	Standbys *string `json:"sync_standby"`
}

func syncOf(r *cluster.Record) syncValue {
	sync := syncValue{Leader: r.Leader.Name, Quorum: len(r.Quorum.Voters) - r.Quorum.Acks}
	if names := strings.Join(r.Quorum.Names(), ","); names != "" {
		sync.Standbys = &names
	}
	return sync
}

func parseMember(name string, data []byte) (cluster.Member, error) {
	member := &cluster.Member{Name: name}
	if err := json.Unmarshal(data, &member); err != nil {
		return cluster.Member{}, err
	}
	if member == nil {
		return cluster.Member{}, errors.New("it is null")
	}
	return *member, nil
}

// statusValue is Patroni's /status.
type statusValue struct {
	Optime      wal.LSN  `json:"optime"`
	RetainSlots []string `json:"retain_slots,omitempty"`
}

func parseOptime(data []byte) (wal.LSN, error) {
	var status statusValue
	if err := json.Unmarshal(data, &status); err != nil {
		return 0, err
	}
	return status.Optime, nil
}

// A historyEntry is the timeline that ended, where and why, and optionally when
// and who took over.
type historyEntry []json.RawMessage

func parseHistory(data []byte) ([]historyEntry, error) {
	var entries []historyEntry
	if err := json.Unmarshal(data, &entries); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, func(e historyEntry) bool { return len(e) < 3 }) {
		return nil, errors.New("an entry lacks its timeline, location or reason")
	}
	return entries, nil
}

// mergeHistory returns /history for a history, keeping what stored says of the same forks.
func mergeHistory(stored []byte, history wal.History, leader string, at time.Time) ([]byte, error) {
	known, _ := parseHistory(stored) // a malformed value is replaced
	entries := []any{}
	for i := 1; i < len(history); i++ {
		ended, end := history[i-1].Timeline, uint64(history[i].Begin)
		found := slices.IndexFunc(known, func(e historyEntry) bool {
			return string(e[0]) == fmt.Sprint(ended) && string(e[1]) == fmt.Sprint(end)
		})
		entry := []any{ended, end, "no recovery target specified"}
		switch {
		case found >= 0:
			entries = append(entries, known[found])
		case i == len(history)-1:
			entries = append(entries, append(entry, at.Format("2006-01-02T15:04:05.000000-07:00"), leader))
		default:
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 && stored == nil {
		return nil, nil
	}
	return json.Marshal(entries)
}
