package dcs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pgbaton/pgbaton/internal/clock"
)

// probeInterval is how often each endpoint is read, since a watch says
// nothing when its member is cut off or etcd's revision has gone back.
const probeInterval = 3 * time.Second

var errWatchEnded = errors.New("the watch must start again from a fresh read")

// Watch calls deliver with every new snapshot, whether from etcd's events or
// from Read and Commit: in order, one at a time, and the first linearizable.
// It blocks until ctx ends. Only one may run, and deliver must not wait for
// Read, Commit or EnsureSecret.
func (s *Store) Watch(ctx context.Context, deliver func(*Snapshot)) {
	s.setDeliver(deliver)
	defer s.setDeliver(nil)
	var group sync.WaitGroup
	defer group.Wait()
	if !s.options.Etcd.UseProxies {
		group.Go(func() { s.followMembers(ctx) })
	}
	// Every endpoint is watched, so losing one costs no time at all.
	for followed := []*endpoint(nil); ctx.Err() == nil; {
		endpoints := s.listEndpoints()
		for _, e := range endpoints {
			if !slices.Contains(followed, e) {
				group.Go(func() { s.follow(ctx, e) })
			}
		}
		followed = endpoints
		select {
		case <-s.endpointAdded:
		case <-ctx.Done():
		}
	}
}

// follow returns when ctx ends or the endpoint is closed.
func (s *Store) follow(ctx context.Context, e *endpoint) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.client.Ctx(), cancel)()
	var group sync.WaitGroup
	group.Go(func() { s.keepProbing(ctx, e) })
	s.keepWatching(ctx, e)
	group.Wait()
}

func (s *Store) setDeliver(deliver func(*Snapshot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deliver, s.delivered = deliver, nil
}

// keepProbing also keeps the endpoint's token fresh, and logs changes in its health.
func (s *Store) keepProbing(ctx context.Context, e *endpoint) {
	failing := false
	for clock.Sleep(ctx, probeInterval) {
		r, err := attempt(ctx, e, s.reading(&pb.TxnRequest{}))
		if err == nil {
			s.accept(r)
		}
		if ctx.Err() != nil || failing == (err != nil) {
			continue
		}
		if failing = err != nil; !failing {
			s.options.Log.Info("etcd answers again", "endpoint", e.url)
		} else if refused := refusal(e.url, err); refused != nil {
			s.options.Log.Error(refused.Error())
		} else {
			s.options.Log.Warn("cannot read from etcd; "+unreachableRemedy, "endpoint", e.url, "cause", cause(err))
		}
	}
}

func (s *Store) keepWatching(ctx context.Context, e *endpoint) {
	const leastDelay = 25 * time.Millisecond
	for delay := leastDelay; ; delay = min(2*delay, time.Second) {
		r, err := attempt(ctx, e, s.reading(&pb.TxnRequest{}))
		if err == nil {
			began := time.Now()
			err = e.call(ctx, func(ctx context.Context) error { return s.watchFrom(ctx, e, r) })
			if time.Since(began) > time.Second {
				delay = leastDelay
			}
		}
		s.options.Log.Trace("a watch ended", "endpoint", e.url, "error", err)
		if !clock.Sleep(ctx, delay) {
			return
		}
	}
}

// watchFrom applies one endpoint's events to its own copy of the keys, so that
// what it offers is whole whatever the other endpoints have seen.
func (s *Store) watchFrom(ctx context.Context, e *endpoint, r reading) error {
	start := s.accept(r)
	if start == nil {
		return errWatchEnded
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewWatchClient(e.conn).Watch(ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(s.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.prefix)), StartRevision: r.revision + 1,
	}}})
	if err != nil {
		return err
	}
	for img := r.image; ; {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		// Canceled covers compaction and an expired token.
		if response.Canceled || response.Header.GetClusterId() != img.store ||
			response.Created && response.Header.GetRevision() < img.revision {
			return errWatchEnded
		}
		// Unless asked to fragment, etcd never splits a revision between responses.
		for i, event := range response.Events {
			kv := event.Kv
			if kv.ModRevision != img.revision {
				img.revision, img.keys = kv.ModRevision, maps.Clone(img.keys)
			}
			if event.Type == mvccpb.DELETE {
				delete(img.keys, s.relative(kv.Key))
			} else {
				img.keys[s.relative(kv.Key)] = value{kv.Value, kv.ModRevision, kv.Lease}
			}
			last := i+1 == len(response.Events) || response.Events[i+1].Kv.ModRevision != img.revision
			if last && !s.offer(img, start.era) {
				return errWatchEnded
			}
		}
	}
}
