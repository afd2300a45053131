package dcs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// noHandover is how /failover is cleared.
const noHandover = "{}"

// handoverGrace is how long an unscheduled request outlasts a leader key that has to expire first.
const handoverGrace = 30 * time.Second

// handoverValue is Patroni's /failover.
type handoverValue struct {
	Leader      string `json:"leader,omitempty"`
	Member      string `json:"member,omitempty"`
	ScheduledAt string `json:"scheduled_at,omitempty"`
}

func parseHandover(data []byte, revision int64) (handover cluster.Handover, err error) {
	var value handoverValue
	if text := bytes.TrimSpace(data); bytes.Count(text, []byte(":")) == 1 && !bytes.HasPrefix(text, []byte("{")) {
		value.Leader, value.Member, _ = strings.Cut(string(text), ":") // the old form
	} else if err := json.Unmarshal(data, &value); err != nil && len(text) > 0 {
		return handover, err
	}
	if value.Leader == "" && value.Member == "" {
		return handover, nil
	}
	if value.ScheduledAt != "" {
		if handover.At, err = time.Parse(time.RFC3339, value.ScheduledAt); err != nil {
			return handover, fmt.Errorf("scheduled_at: %w", err)
		}
	}
	handover.Leader, handover.Candidate, handover.Revision = strings.TrimSpace(value.Leader), strings.TrimSpace(value.Member), revision
	return handover, nil
}

func handoverText(handover cluster.Handover) []byte {
	value := handoverValue{Leader: handover.Leader, Member: handover.Candidate}
	if !handover.At.IsZero() {
		value.ScheduledAt = handover.At.Format("2006-01-02T15:04:05.999999-07:00")
	}
	text, _ := json.Marshal(value) // strings always can be
	return text
}

// RequestHandover writes /failover, and returns the request as stored.
func (s *Store) RequestHandover(ctx context.Context, handover cluster.Handover) (cluster.Handover, error) {
	before, err := s.Read(ctx)
	if err != nil {
		return cluster.Handover{}, err
	}
	// A request that nobody takes up or withdraws must not move the primary some day later.
	var lease int64
	if handover.At.IsZero() {
		if lease, err = s.grant(ctx, before.View.Settings.TTL+handoverGrace); err != nil {
			return cluster.Handover{}, err
		}
	}
	// A swap, so that a late copy of the request cannot order a second handover.
	after, err := s.swap(ctx, keyFailover, before.handoverRevision, handoverText(handover), cluster.LeaseID(lease))
	if err != nil {
		return cluster.Handover{}, err
	}
	return after.View.Handover, nil
}

// ClearHandover withdraws a request, or fails with ErrChanged if another has replaced it.
func (s *Store) ClearHandover(ctx context.Context, handover cluster.Handover) error {
	_, err := s.swap(ctx, keyFailover, handover.Revision, []byte(noHandover), 0)
	return err
}

// PutConfig replaces /config if it is still at revision, and otherwise fails with ErrChanged.
func (s *Store) PutConfig(ctx context.Context, config []byte, revision int64) error {
	_, err := s.swap(ctx, keyConfig, revision, config, 0)
	return err
}

// swap goes by the value that results, since any of several copies of the request may be the one that landed.
func (s *Store) swap(ctx context.Context, key string, revision int64, data []byte, lease cluster.LeaseID) (*Snapshot, error) {
	r, err := hedge(ctx, s, urgent, s.reading(&pb.TxnRequest{
		Compare: []*pb.Compare{s.isAt(key, revision)}, Success: []*pb.RequestOp{s.put(key, data, lease)},
	}))
	switch {
	case err != nil:
		return nil, err
	case !bytes.Equal(r.keys[key].data, data):
		return nil, ErrChanged
	}
	if now := s.accept(r); now != nil {
		return now.snapshot, nil
	}
	return s.Read(ctx)
}
