package dcs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Commit carries out a compare-and-swap. It returns nil once etcd has compared
// it, win or lose: the snapshot delivered before it returns says which. If ctx
// ends first, the write may still land. It fails with ErrLeaseGone or
// ErrNewerFormat when it cannot.
func (s *Store) Commit(ctx context.Context, w cluster.Write) error {
	now, err := s.known(ctx)
	if err != nil {
		return err
	}
	if now.newerFormat {
		return ErrNewerFormat
	}
	ops, err := s.operations(w, now)
	if err != nil {
		return err
	}
	compares := []*pb.Compare{
		s.isAt(keyLeader, w.Base.Leader), s.isAt(keyRecord, w.Base.Record), s.isAt(keySync, w.Base.Sync),
		s.isAt(keyConfig, w.Base.Config), s.isAt(keyInitialize, w.Base.Initialize),
	}
	if w.Base.Record != 0 {
		compares = append(compares, s.compareValue(keyRecord, pb.Compare_EQUAL, w.Base.RecordText))
	}
	_, err = s.transact(ctx, &pb.TxnRequest{Compare: compares, Success: ops})
	return err
}

func (s *Store) operations(w cluster.Write, now *state) ([]*pb.RequestOp, error) {
	switch w.Kind {
	case cluster.Reserve:
		return []*pb.RequestOp{s.put(keyInitialize, nil, w.Lease)}, nil
	case cluster.Depose:
		return []*pb.RequestOp{s.remove(keyLeader)}, nil
	case cluster.Witness:
		ops, err := s.putRecord(w.Record)
		return ops[:min(1, len(ops))], err
	case cluster.Resign:
		return s.resign(w.Record)
	case cluster.Lead:
		return s.lead(w.Record, w.Lease, now)
	}
	return nil, fmt.Errorf("unknown kind of write %d", w.Kind)
}

func (s *Store) resign(r *cluster.Record) ([]*pb.RequestOp, error) {
	ops, err := s.putRecord(r)
	if err != nil || r.KeepsKey() {
		return ops, err
	}
	if r.Kind != cluster.Native && r.Release != nil && r.Release.Successor != "" && r.Release.Successor != r.Leader.Name {
		ops = append(ops, s.put(keyFailover, handoverText(cluster.Handover{Leader: r.Leader.Name, Candidate: r.Release.Successor}), 0))
	}
	return append(ops, s.remove(keyLeader)), nil
}

func (s *Store) lead(r *cluster.Record, lease cluster.LeaseID, now *state) ([]*pb.RequestOp, error) {
	ops, err := s.putRecord(r)
	if err != nil {
		return nil, err
	}
	ops = append(ops, s.put(keyLeader, []byte(r.Leader.Name), lease))
	if r.Term == r.Generation {
		ops = append(ops, nested(&pb.TxnRequest{
			Compare: []*pb.Compare{s.compareValue(keyFailover, pb.Compare_NOT_EQUAL, noHandover)},
			Success: []*pb.RequestOp{s.put(keyFailover, []byte(noHandover), 0)},
		}))
	}
	if len(r.Failsafe) > 0 {
		ops = append(ops, s.put(keyFailsafe, failsafeText(r), 0))
	}
	if id := r.SystemID; id != "" {
		ops = append(ops, nested(&pb.TxnRequest{
			Compare: []*pb.Compare{s.compareValue(keyInitialize, pb.Compare_EQUAL, id)},
			Failure: []*pb.RequestOp{s.put(keyInitialize, []byte(id), 0)},
		}))
	}
	dynamic := cmp.Or(now.lastConfig, s.seed.Load()).JSON
	if dynamic == nil {
		dynamic = DefaultConfig()
	}
	return append(ops, nested(s.putIfEmpty(keyConfig, dynamic))), nil
}

// DefaultConfig is /config where none was given. An empty object would mean asynchronous replication.
func DefaultConfig() []byte {
	return fmt.Appendf(nil, `{"synchronous_mode":%q}`, cluster.DefaultSettings().Mode)
}

func (s *Store) putRecord(r *cluster.Record) ([]*pb.RequestOp, error) {
	if r == nil {
		return nil, errors.New("the write lacks a record")
	}
	if err := r.Check(); err != nil {
		return nil, fmt.Errorf("refusing to write an inconsistent record: %w", err)
	}
	record, recordErr := json.Marshal(storedRecord{recordFormat, *r})
	sync, syncErr := json.Marshal(syncOf(r))
	ops := []*pb.RequestOp{s.put(keyRecord, record, 0), s.put(keySync, sync, 0)}
	if r.Mode == cluster.SyncOff {
		ops[1] = s.remove(keySync)
	}
	return ops, errors.Join(recordErr, syncErr)
}
