package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const pollPause = 100 * time.Millisecond

// Until repeats a check until it passes. If ctx ends first, the error says
// what the check last found.
func Until(ctx context.Context, check func() error) error {
	var finding error
	for {
		err := check()
		if err == nil {
			return nil
		}
		// A check that the deadline cut short found nothing.
		if deadline, ok := ctx.Deadline(); finding == nil || ctx.Err() == nil && (!ok || time.Now().Before(deadline)) {
			finding = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", finding)
		case <-time.After(pollPause):
		}
	}
}

// Primary returns the one node, of those given, that answers 200 on /primary.
func Primary(ctx context.Context, nodes []*Host) (*Host, error) {
	errs := make([]error, len(nodes))
	var checks sync.WaitGroup
	for i, node := range nodes {
		checks.Go(func() { errs[i] = node.Check(ctx, "/primary") })
	}
	checks.Wait()
	var primaries []*Host
	for i, node := range nodes {
		if errs[i] == nil {
			primaries = append(primaries, node)
		}
	}
	switch len(primaries) {
	case 0:
		return nil, fmt.Errorf("no primary: %w", errors.Join(errs...))
	case 1:
		return primaries[0], nil
	}
	return nil, fmt.Errorf("%v all answer 200 on /primary", primaries)
}

// WaitWhole waits until the cluster needs no mending, and returns its primary.
// The absent nodes are expected to play no part.
func (l *Lab) WaitWhole(ctx context.Context, absent ...*Host) (primary *Host, err error) {
	err = Until(ctx, func() error {
		primary, err = l.whole(ctx, l.Others(absent...))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the cluster is not whole: %w", err)
	}
	return primary, nil
}

func (l *Lab) whole(ctx context.Context, nodes []*Host) (*Host, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*probeTimeout)
	defer cancel()
	primary, err := Primary(ctx, nodes)
	if err != nil {
		return nil, err
	}
	standbys := without(nodes, primary)
	// The cheap checks go first, since this runs beside whatever is mending.
	for _, standby := range standbys {
		if err := standby.Check(ctx, "/replica"); err != nil {
			return nil, err
		}
	}
	if err := l.checkKeys(ctx, primary, without(standbys, l.NonVoters...)); err != nil {
		return nil, err
	}
	if err := primary.Feeds(ctx, standbys...); err != nil {
		return nil, err
	}
	return primary, nil
}

// Feeds returns an error unless the node is a primary, and the standbys stream
// on its timeline and have replayed what it had flushed a moment before.
func (h *Host) Feeds(ctx context.Context, standbys ...*Host) error {
	position, err := h.SQL(ctx, `SELECT ('x' || left(pg_walfile_name(lsn), 8))::bit(32)::int || ' ' || lsn
		FROM pg_current_wal_flush_lsn() lsn`)
	if err != nil {
		return err
	}
	timeline, flushed, _ := strings.Cut(position, " ")
	for _, standby := range standbys {
		// A flush may end inside a record, on a page boundary; the next try sees it finished.
		state, err := standby.SQL(ctx, fmt.Sprintf(`SELECT status || ' on timeline ' || received_tli ||
			CASE WHEN pg_last_wal_replay_lsn() >= '%s' THEN '' ELSE ' but behind in replay' END
			FROM pg_stat_wal_receiver`, flushed))
		if err != nil {
			return err
		}
		if state == "" {
			return fmt.Errorf("%s has no WAL receiver", standby)
		}
		if state != "streaming on timeline "+timeline {
			return fmt.Errorf("%s is %s, and %s is on timeline %s", standby, state, h, timeline)
		}
	}
	return nil
}

// Voters returns the standbys that /sync names.
func (l *Lab) Voters(ctx context.Context) ([]string, error) {
	keys, err := l.Keys(ctx)
	if err != nil {
		return nil, err
	}
	_, voters, err := parseSync(keys)
	return voters, err
}

func parseSync(keys map[string]Key) (leader string, voters []string, err error) {
	var value struct {
		Leader   string `json:"leader"`
		Standbys string `json:"sync_standby"`
	}
	if key, ok := keys["sync"]; ok {
		err = json.Unmarshal([]byte(key.Value), &value)
	}
	return value.Leader, strings.FieldsFunc(value.Standbys, func(r rune) bool { return r == ',' }), err
}

func (l *Lab) checkKeys(ctx context.Context, primary *Host, standbys []*Host) error {
	keys, err := l.Keys(ctx)
	if err != nil {
		return err
	}
	if holder := keys["leader"].Value; holder != primary.Name {
		return fmt.Errorf("%s is primary, but the leader key names %q", primary, holder)
	}
	want, err := wantedVoters(keys["config"].Value, len(standbys))
	if err != nil {
		return fmt.Errorf("/config: %w", err)
	}
	leader, voters, err := parseSync(keys)
	if err != nil {
		return fmt.Errorf("/sync: %w", err)
	}
	isStranger := func(name string) bool {
		return !slices.ContainsFunc(standbys, func(h *Host) bool { return h.Name == name })
	}
	if len(voters) != want || slices.ContainsFunc(voters, isStranger) || want > 0 && leader != primary.Name {
		return fmt.Errorf("/sync should name %s and %d of %v, but is %s", primary, want, standbys, keys["sync"].Value)
	}
	mixed := slices.ContainsFunc(l.Nodes, func(h *Host) bool { return h.Patroni != "" })
	switch armed, wantArmed := keys["leader"].Lease == 0, want > 0 && !mixed; {
	case wantArmed && !armed:
		return errors.New("the leader key is not armed")
	case armed && !wantArmed:
		return errors.New("the leader key is armed with no voter")
	}
	return nil
}

func wantedVoters(config string, standbys int) (int, error) {
	settings := struct {
		Mode  any `json:"synchronous_mode"`
		Count int `json:"synchronous_node_count"`
	}{Count: 1}
	if err := json.Unmarshal([]byte(config), &settings); err != nil {
		return 0, err
	}
	switch settings.Mode {
	case "quorum":
		return standbys, nil
	case "on", true:
		return min(settings.Count, standbys), nil
	}
	return 0, nil
}
