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
)

// A Snapshot is the cluster at one revision of etcd. It is immutable.
type Snapshot struct {
	View *cluster.View
	// Dynamic is the last readable /config, else the seed, else the defaults.
	Dynamic *config.Dynamic
	// Secret is empty while its key is absent.
	Secret string
	// History is /history, or nil.
	History json.RawMessage
	// Problems describe values that are malformed, and so read as absent, and
	// settings that this release refuses.
	Problems []string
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
	}
	snapshot := &Snapshot{View: view, Secret: string(keys[keySecret].data)}
	st.snapshot, st.newerFormat, st.lastSecret = snapshot, false, cmp.Or(snapshot.Secret, st.lastSecret)

	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if err := st.decodeKey(key, old); err != nil {
			snapshot.Problems = append(snapshot.Problems, fmt.Sprintf("the etcd key %q is ignored: %v", key, err))
		}
	}
	snapshot.Dynamic = cmp.Or(st.lastConfig, seed)
	snapshot.Problems = append(snapshot.Problems, snapshot.Dynamic.Refused...)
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
		view.Optime, err = parseOptime(data)
	case keyHistory:
		if _, err = parseHistory(data); err == nil {
			st.snapshot.History = data
		}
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
