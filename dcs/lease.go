package dcs

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// KeepLease holds one lease of the ttl setting until ctx ends, and reports each
// renewal with the instant before which etcd will not expire it. A lost lease
// is reported as zero and replaced; so is one of an outdated ttl, but with no
// report of zero. None is ever revoked: keys on it must last as long as promised.
func (s *Store) KeepLease(ctx context.Context, renewed func(id cluster.LeaseID, until mono.Instant)) {
	var id int64
	var ttl time.Duration
	var told string
	for ctx.Err() == nil {
		settings, err := s.settings(ctx)
		if err == nil && (id == 0 || ttl != settings.TTL) {
			var granted int64
			if granted, err = s.grant(ctx, settings.TTL); err == nil {
				id, ttl = granted, settings.TTL
			}
		}
		var until mono.Instant
		if id != 0 {
			until, err = hedge(ctx, s, patient, renewal(id))
		}
		wait := min(settings.LoopWait, ttl/3)
		switch {
		case err == nil:
			told = ""
			s.lease.Store(id)
			renewed(cluster.LeaseID(id), until)
		case errors.Is(err, ErrLeaseGone):
			id, wait = 0, hedgeDelay
			s.lease.Store(0)
			renewed(0, 0)
		default:
			if ctx.Err() == nil && err.Error() != told {
				told = err.Error()
				s.options.Log.Error("cannot keep the lease", "error", err)
			}
			wait = time.Second
		}
		select {
		case <-time.After(wait):
		case <-s.checkLease:
		case <-ctx.Done():
		}
	}
}

func (s *Store) settings(ctx context.Context) (cluster.Settings, error) {
	now, err := s.known(ctx)
	if err != nil {
		return cluster.Settings{}, err
	}
	return now.snapshot.View.Settings, nil
}

// grant picks the ID itself, so that copies of the request make one lease.
func (s *Store) grant(ctx context.Context, ttl time.Duration) (int64, error) {
	grant := &pb.LeaseGrantRequest{ID: 1 + rand.Int64N(math.MaxInt64), TTL: int64(ttl / time.Second)}
	return hedge(ctx, s, patient, func(ctx context.Context, conn *grpc.ClientConn) (int64, error) {
		_, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, grant)
		if errors.Is(rpctypes.Error(err), rpctypes.ErrLeaseExist) {
			err = nil
		}
		return grant.ID, err
	})
}

func renewal(id int64) request[mono.Instant] {
	return func(ctx context.Context, conn *grpc.ClientConn) (mono.Instant, error) {
		sent := clock.Now()
		stream, err := pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
		if err != nil {
			return 0, err
		}
		// After io.EOF, Recv has the real error.
		if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: id}); err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		response, err := stream.Recv()
		if err != nil {
			return 0, err
		}
		if response.TTL <= 0 {
			return 0, rpctypes.ErrLeaseNotFound
		}
		return sent.Add(time.Duration(response.TTL) * time.Second), nil
	}
}
