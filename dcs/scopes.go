package dcs

import (
	"context"
	"path"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// ListScopes returns the names of the initialized clusters in options.Namespace.
func ListScopes(ctx context.Context, options Options) ([]string, error) {
	options.Scope = "." // so the prefix is the namespace itself
	s, err := Open(options)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	prefix := strings.TrimRight(s.prefix, "/") + "/"
	response, err := hedge(ctx, s, urgent, func(ctx context.Context, conn *grpc.ClientConn) (*pb.RangeResponse, error) {
		return pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{
			Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), KeysOnly: true,
		})
	})
	var scopes []string
	for _, kv := range response.GetKvs() {
		if scope, key := path.Split(strings.TrimPrefix(string(kv.Key), prefix)); key == keyInitialize && strings.Count(scope, "/") == 1 {
			scopes = append(scopes, path.Clean(scope))
		}
	}
	return scopes, err
}
