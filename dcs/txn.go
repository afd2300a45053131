package dcs

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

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
