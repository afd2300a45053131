package dcs

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// RemoveMember deletes the key of a member that has stopped, as the end of its lease would.
func (s *Store) RemoveMember(ctx context.Context, name string) error {
	_, err := s.transact(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{s.remove(keyMembers + name)}})
	return err
}
