package dcs

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// RemoveMember deletes the key of a member that has stopped, as the end of its lease would.
func (s *Store) RemoveMember(ctx context.Context, name string) error {
	_, err := s.transact(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{s.remove(keyMembers + name)}})
	return err
}

// RemoveCluster deletes every key of the cluster.
func (s *Store) RemoveCluster(ctx context.Context) error {
	_, err := s.transact(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{
		RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(s.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(s.prefix))},
	}}}})
	return err
}
