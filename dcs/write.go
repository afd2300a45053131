package dcs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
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
		ops, err := s.putRecord(w.Record)
		if r := w.Record; err == nil && r.Kind != cluster.Native && r.Release != nil && r.Release.Successor != "" && r.Release.Successor != r.Leader.Name {
			ops = append(ops, s.put(keyFailover, handoverText(cluster.Handover{Leader: r.Leader.Name, Candidate: r.Release.Successor}), 0))
		}
		if err != nil || w.Record.KeepsKey() {
			return ops, err
		}
		return append(ops, s.remove(keyLeader)), nil
	case cluster.Lead:
		ops, err := s.putRecord(w.Record)
		if err != nil {
			return nil, err
		}
		ops = append(ops, s.put(keyLeader, []byte(w.Record.Leader.Name), w.Lease))
		if w.Record.Term == w.Record.Generation {
			ops = append(ops, nested(&pb.TxnRequest{
				Compare: []*pb.Compare{s.compareValue(keyFailover, pb.Compare_NOT_EQUAL, noHandover)},
				Success: []*pb.RequestOp{s.put(keyFailover, []byte(noHandover), 0)},
			}))
		}
		if len(w.Record.Failsafe) > 0 {
			ops = append(ops, s.put(keyFailsafe, failsafeText(w.Record), 0))
		}
		if id := w.Record.SystemID; id != "" {
			ops = append(ops, nested(&pb.TxnRequest{
				Compare: []*pb.Compare{s.compareValue(keyInitialize, pb.Compare_EQUAL, id)},
				Failure: []*pb.RequestOp{s.put(keyInitialize, []byte(id), 0)},
			}))
		}
		dynamic := cmp.Or(now.lastConfig, s.seed.Load()).JSON
		if dynamic == nil {
			// An empty object would mean asynchronous replication.
			dynamic = fmt.Appendf(nil, `{"synchronous_mode":%q}`, cluster.DefaultSettings().Mode)
		}
		return append(ops, nested(s.putIfEmpty(keyConfig, dynamic))), nil
	}
	return nil, fmt.Errorf("unknown kind of write %d", w.Kind)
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

// EnsureSecret creates the cluster secret if there is none: with the value last
// seen, so that members still trust each other after etcd was wiped.
func (s *Store) EnsureSecret(ctx context.Context) error {
	snapshot, err := s.Read(ctx)
	if err == nil && snapshot.Secret == "" {
		_, err = s.transact(ctx, s.putIfEmpty(keySecret, []byte(cmp.Or(s.latest.Load().lastSecret, rand.Text()))))
	}
	return err
}

// PutMember publishes this member on its current lease, or fails with
// ErrLeaseGone. Call it again whenever KeepLease reports a new lease.
func (s *Store) PutMember(ctx context.Context, member cluster.Member) error {
	lease := cluster.LeaseID(s.lease.Load())
	if lease == 0 {
		return ErrLeaseGone
	}
	return s.update(ctx, keyMembers+s.options.Name, lease, false, func([]byte) ([]byte, error) { return json.Marshal(member) })
}

// PutStatus publishes the leader's position, or fails with ErrNotLeader.
func (s *Store) PutStatus(ctx context.Context, status Status) error {
	return s.update(ctx, keyStatus, 0, true, func([]byte) ([]byte, error) { return json.Marshal(statusValue{status, true}) })
}

// PutHistory publishes the leader's timeline history, or fails with
// ErrNotLeader. If the last fork is not yet listed, it gets leader and at.
func (s *Store) PutHistory(ctx context.Context, history wal.History, limit int, leader string, at time.Time) error {
	return s.update(ctx, keyHistory, 0, true, func(stored []byte) ([]byte, error) {
		return mergeHistory(stored, history, limit, leader, at)
	})
}

// update rewrites one key if that changes it. It swaps rather than puts, so that
// a late copy of the request cannot undo a later update.
func (s *Store) update(ctx context.Context, key string, lease cluster.LeaseID, asLeader bool, change func([]byte) ([]byte, error)) error {
	txn := &pb.TxnRequest{}
	for {
		r, err := hedge(ctx, s, patient, s.reading(txn))
		if err != nil {
			return err
		}
		if asLeader && string(r.keys[keyLeader].data) != s.options.Name {
			return ErrNotLeader
		}
		stored := r.keys[key]
		data, err := change(stored.data)
		if err != nil {
			return err
		}
		// Only a new revision of the key shuts out an earlier swap that timed out.
		if base, ok := s.unsettled.Load(key); ok && base != stored.revision {
			s.unsettled.Delete(key)
		}
		_, unsettled := s.unsettled.Load(key)
		if bytes.Equal(data, stored.data) && int64(lease) == stored.lease && (!unsettled || data == nil) {
			return nil
		}
		s.unsettled.Store(key, stored.revision)
		txn = &pb.TxnRequest{Compare: []*pb.Compare{s.isAt(key, stored.revision)}, Success: []*pb.RequestOp{s.put(key, data, lease)}}
		if asLeader {
			txn.Compare = append(txn.Compare, s.compareValue(keyLeader, pb.Compare_EQUAL, s.options.Name))
		}
	}
}

func (s *Store) isAt(key string, revision int64) *pb.Compare {
	return &pb.Compare{Key: []byte(s.prefix + key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// compareValue is false of an absent key.
func (s *Store) compareValue(key string, result pb.Compare_CompareResult, text string) *pb.Compare {
	return &pb.Compare{Key: []byte(s.prefix + key), Result: result, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(text)}}
}

func (s *Store) putIfEmpty(key string, data []byte) *pb.TxnRequest {
	return &pb.TxnRequest{
		Compare: []*pb.Compare{s.compareValue(key, pb.Compare_NOT_EQUAL, "")},
		Failure: []*pb.RequestOp{s.put(key, data, 0)},
	}
}

func (s *Store) put(key string, data []byte, lease cluster.LeaseID) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(s.prefix + key), Value: data, Lease: int64(lease)}}}
}

func (s *Store) remove(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(s.prefix + key)}}}
}

func nested(txn *pb.TxnRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: txn}}
}

// RemoveCluster deletes every key of the cluster.
func (s *Store) RemoveCluster(ctx context.Context) error {
	_, err := s.transact(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{
		RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(s.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.prefix))},
	}}}})
	return err
}
