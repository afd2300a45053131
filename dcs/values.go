package dcs

import (
	"cmp"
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

// parseFormat reads the format first and alone, since a later one may give other fields new types.
func parseFormat(data []byte, format float64, value any) error {
	var header struct {
		Format float64 `json:"format"`
	}
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return err
	case header.Format > format:
		return ErrNewerFormat
	case header.Format != format:
		return errors.New("it names no known format")
	}
	return json.Unmarshal(data, value)
}

func parseRecord(data []byte) (*cluster.Record, error) {
	var stored storedRecord
	if err := parseFormat(data, recordFormat, &stored); err != nil {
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

// readSync takes a malformed value for an empty one, as Patroni does. A pgbaton leader rewrites it anyway.
func readSync(data []byte, keys *cluster.PatroniKeys) {
	var sync syncValue
	if json.Unmarshal(data, &sync) != nil {
		return
	}
	keys.SyncLeader, keys.Quorum = sync.Leader, max(sync.Quorum, 0)
	if sync.Standbys == nil {
		return
	}
	for name := range strings.SplitSeq(*sync.Standbys, ",") {
		name = strings.TrimSpace(name)
		if name != "" && name != "*" && !strings.HasPrefix(name, "__patroni_") && !slices.Contains(keys.Standbys, name) {
			keys.Standbys = append(keys.Standbys, name)
		}
	}
}

func failsafeText(r *cluster.Record) []byte {
	urls := map[string]string{}
	for _, member := range r.Members {
		if slices.Contains(r.Failsafe, member.Name) {
			urls[member.Name] = member.APIURL
		}
	}
	text, _ := json.Marshal(urls) // strings always can be
	return text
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
	Status
	// Ours is lost when Patroni writes the key, which shows that it has led.
	Ours bool `json:"pgbaton"`
}

// A Status is what the leader publishes of its WAL.
type Status struct {
	Optime wal.LSN `json:"optime"`
	// Slots has each slot's restart_lsn, or confirmed_flush_lsn if it is logical.
	Slots       map[string]wal.LSN `json:"slots,omitempty"`
	RetainSlots []string           `json:"retain_slots,omitempty"`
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

func readLastFork(entries []historyEntry, keys *cluster.PatroniKeys) {
	if len(entries) == 0 {
		return
	}
	var branch wal.Branch
	last := entries[len(entries)-1]
	if json.Unmarshal(last[0], &branch.Timeline) != nil || json.Unmarshal(last[1], &branch.Begin) != nil {
		return
	}
	branch.Timeline++
	if keys.Branch = branch; len(last) > 4 {
		_ = json.Unmarshal(last[4], &keys.Promoted) // it stays empty
	}
}

// mergeHistory returns /history for a history, keeping what stored says of the
// same forks. It has at most limit entries, unless that is zero.
func mergeHistory(stored []byte, history wal.History, limit int, leader string, at time.Time) ([]byte, error) {
	known, _ := parseHistory(stored) // a malformed value is replaced
	entries := []any{}
	for i := max(1, len(history)-cmp.Or(limit, len(history))); i < len(history); i++ {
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
