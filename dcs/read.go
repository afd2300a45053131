package dcs

import (
	"bytes"
	"context"
	"maps"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/pgbaton/pgbaton/internal/config"
)

// A value is what one key holds. The zero value is an absent key.
type value struct {
	data            []byte
	revision, lease int64
}

func (v value) equal(other value) bool {
	return v.revision == other.revision && v.lease == other.lease && bytes.Equal(v.data, other.data)
}

// An image is all of the cluster's keys at one revision of one etcd cluster.
type image struct {
	store    uint64
	revision int64
	keys     map[string]value
}

// A state is the newest image, and what is remembered from those before it.
// It is immutable.
type state struct {
	image
	// era rises when etcd turns out to be wiped or restored. Revisions can be
	// compared only within one.
	era      int
	snapshot *Snapshot
	// lastConfig and lastSecret outlive their keys, so that they can be put back.
	lastConfig  *config.Dynamic
	lastSecret  string
	newerFormat bool
}

// A reading is a linearizable image, and the state from before it was asked for.
type reading struct {
	image
	before *state
}

// Read returns the cluster as it is now: linearizably. If Watch is running, it
// has delivered that snapshot by then.
func (s *Store) Read(ctx context.Context) (*Snapshot, error) {
	return s.transact(ctx, &pb.TxnRequest{})
}

// known returns the latest state, reading one if there is none yet.
func (s *Store) known(ctx context.Context) (*state, error) {
	if s.latest.Load().snapshot == nil {
		if _, err := s.Read(ctx); err != nil {
			return nil, err
		}
	}
	return s.latest.Load(), nil
}

// transact runs txn, and takes in the keys as it left them.
func (s *Store) transact(ctx context.Context, txn *pb.TxnRequest) (*Snapshot, error) {
	for {
		r, err := hedge(ctx, s, urgent, s.reading(txn))
		if err != nil {
			return nil, err
		}
		if now := s.accept(r); now != nil {
			return now.snapshot, nil
		}
		txn = &pb.TxnRequest{}
	}
}

// reading makes a request of txn that ends both branches by reading every key.
func (s *Store) reading(txn *pb.TxnRequest) request[reading] {
	all := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{
		Key: []byte(s.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.prefix)),
	}}}
	txn = &pb.TxnRequest{Compare: txn.Compare, Success: append(txn.Success, all), Failure: append(txn.Failure, all)}
	return func(ctx context.Context, conn *grpc.ClientConn) (reading, error) {
		before := s.latest.Load()
		response, err := pb.NewKVClient(conn).Txn(ctx, txn)
		if err != nil {
			return reading{}, err
		}
		keys := map[string]value{}
		for _, op := range response.Responses {
			for _, kv := range op.GetResponseRange().GetKvs() {
				keys[s.relative(kv.Key)] = value{kv.Value, kv.ModRevision, kv.Lease}
			}
		}
		return reading{image{response.Header.GetClusterId(), response.Header.GetRevision(), keys}, before}, nil
	}
}

func (s *Store) relative(key []byte) string { return strings.TrimPrefix(string(key), s.prefix) }

// accept takes in a reading and returns a state at least as new. It returns nil
// if the reading cannot be ordered against a snapshot that overtook it.
func (s *Store) accept(r reading) *state {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.latest.Load()
	rolledBack := r.store != r.before.store || r.revision < r.before.revision ||
		r.revision == r.before.revision && !maps.EqualFunc(r.keys, r.before.keys, value.equal)
	switch {
	case rolledBack && now == r.before:
		if now.snapshot != nil {
			s.options.Log.Warn("etcd was wiped or restored from a backup", "revision", r.revision, "was", now.revision)
		}
		now = s.advance(r.image, now.era+1)
	case rolledBack || now.era != r.before.era:
		return nil
	case r.revision > now.revision:
		now = s.advance(r.image, now.era)
	}
	s.publish(now.snapshot)
	return now
}

// offer takes in an image from a watch, and reports whether its era still lasts.
func (s *Store) offer(img image, era int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.latest.Load()
	if now.era == era && img.revision > now.revision {
		s.publish(s.advance(img, era).snapshot)
	}
	return now.era == era
}

// advance makes img the latest state. The caller holds mu.
func (s *Store) advance(img image, era int) *state {
	old := s.latest.Load()
	next := *old
	next.image, next.era = img, era
	if era != old.era || !maps.EqualFunc(img.keys, old.keys, value.equal) {
		next.decode(old, s.seed.Load())
	}
	s.latest.Store(&next)

	self := keyMembers + s.options.Name
	if era != old.era || next.snapshot.Dynamic != old.snapshot.Dynamic || old.keys[self].lease != 0 && next.keys[self].lease == 0 {
		select {
		case s.checkLease <- struct{}{}:
		default:
		}
	}
	return &next
}

// publish hands a snapshot to Watch's callback, once. The caller holds mu.
func (s *Store) publish(snapshot *Snapshot) {
	if s.deliver != nil && snapshot != s.delivered {
		s.delivered = snapshot
		s.deliver(snapshot)
	}
}
