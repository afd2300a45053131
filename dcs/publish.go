package dcs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/wal"
)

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
