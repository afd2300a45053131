package dcs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// A Snapshot is the cluster at one revision of etcd. It is immutable.
type Snapshot struct {
	View *cluster.View
	// Dynamic is the last readable /config, else the seed, else the defaults.
	Dynamic *config.Dynamic
	// Secret is empty while its key is absent.
	Secret string
	// Config, History and Failsafe are the values of those keys, or nil. Config
	// may be one that Dynamic could not be read from.
	Config, History, Failsafe json.RawMessage
	// Slots are the positions of the leader's slots, from /status.
	Slots     map[string]wal.LSN
	Takeovers cluster.Takeovers
	// Problems describe values that are malformed, and so read as absent.
	Problems []string

	handoverRevision int64
}

// decode fills in the rest of st from its image and from the state before it.
func (st *state) decode(old *state, seed *config.Dynamic) {
	keys := st.keys
	view := &cluster.View{
		Store: st.store,
		Version: cluster.Version{
			Leader: keys[keyLeader].revision, Record: keys[keyRecord].revision, Sync: keys[keySync].revision,
			Config: keys[keyConfig].revision, Initialize: keys[keyInitialize].revision,
			RecordText: string(keys[keyRecord].data),
		},
		Leader:          string(keys[keyLeader].data),
		LeaderLease:     cluster.LeaseID(keys[keyLeader].lease),
		SystemID:        string(keys[keyInitialize].data),
		InitializeLease: cluster.LeaseID(keys[keyInitialize].lease),
		Patroni:         cluster.PatroniKeys{Branch: wal.Branch{Timeline: 1}},
	}
	snapshot := &Snapshot{View: view, Secret: string(keys[keySecret].data), Config: keys[keyConfig].data,
		handoverRevision: keys[keyFailover].revision}
	st.snapshot, st.newerFormat, st.lastSecret = snapshot, false, cmp.Or(snapshot.Secret, st.lastSecret)

	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if err := st.decodeKey(key, old); err != nil {
			snapshot.Problems = append(snapshot.Problems, fmt.Sprintf("the etcd key %q is ignored: %v", key, err))
		}
	}
	snapshot.Dynamic = cmp.Or(st.lastConfig, seed)
	view.Settings = snapshot.Dynamic.Settings
	if view.Record == nil || view.Record.Mode == cluster.SyncOff {
		view.SyncEdited = view.Version.Sync != 0
	} else {
		view.SyncEdited = view.Version.Sync != view.Version.Record
	}
}

func (st *state) decodeKey(key string, old *state) (err error) {
	view, data := st.snapshot.View, st.keys[key].data
	switch key {
	case keyRecord:
		if st.keys[key].equal(old.keys[key]) && old.snapshot.View.Record != nil {
			view.Record = old.snapshot.View.Record
			return nil
		}
		view.Record, err = parseRecord(data)
		st.newerFormat = errors.Is(err, ErrNewerFormat)
	case keyConfig:
		if len(bytes.TrimSpace(data)) == 0 || st.lastConfig != nil && bytes.Equal(data, st.lastConfig.JSON) {
			return nil
		}
		var dynamic *config.Dynamic
		if dynamic, err = config.ParseDynamic(data); err == nil {
			st.lastConfig = dynamic
		}
	case keyStatus:
		var status statusValue
		if err = json.Unmarshal(data, &status); err == nil {
			view.Optime, st.snapshot.Slots = status.Optime, status.Slots
			view.Patroni.Led = !status.Ours && status.Optime != 0 && st.keys[key].revision > view.Version.Record
		}
	case keySync:
		readSync(data, &view.Patroni)
	case keyHistory:
		var entries []historyEntry
		if entries, err = parseHistory(data); err == nil {
			st.snapshot.History = data
			readLastFork(entries, &view.Patroni)
		}
	case keyFailover:
		view.Handover, err = parseHandover(data, st.keys[key].revision)
	case keyFailsafe:
		var members map[string]string
		if err = json.Unmarshal(data, &members); err == nil {
			st.snapshot.Failsafe, view.Patroni.Failsafe = data, slices.Sorted(maps.Keys(members))
		}
	case keyTakeovers:
		st.snapshot.Takeovers, err = parseTakeovers(data)
	default:
		if name, ok := strings.CutPrefix(key, keyMembers); ok && name != "" && !strings.Contains(name, "/") {
			var member cluster.Member
			if member, err = parseMember(name, data); err == nil {
				view.Members = append(view.Members, member)
			}
		}
	}
	return err
}
