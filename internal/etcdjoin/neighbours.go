package etcdjoin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

const (
	askTimeout    = 2 * time.Second
	changeTimeout = 5 * time.Second
	// emptyHeader marks the answers of a member that waits with no data.
	emptyHeader = "Pgbaton-Etcd-Empty"
)

// neighbours are the other members, as an empty one deals with them.
type neighbours struct {
	members []Member
	tls     *tls.Config
	server  *http.Server
}

// meet begins to tell the others, on the peer port, that this member is empty.
func meet(o Options) (*neighbours, error) {
	config, err := loadTLS(o.security())
	if err != nil {
		return nil, fmt.Errorf("cannot load etcd's certificates: %w; its Secret must hold ca.crt, tls.crt and tls.key", err)
	}
	listener, err := tls.Listen("tcp", o.Listen.Peer, config)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		ReadHeaderTimeout: askTimeout, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(emptyHeader, "true")
			w.WriteHeader(http.StatusServiceUnavailable) // a running etcd must not take this for a peer
		}),
	}
	go func() { _ = server.Serve(listener) }() // until close
	return &neighbours{members: slices.Delete(slices.Clone(o.Members), o.Self, o.Self+1), tls: config, server: server}, nil
}

func (n *neighbours) close() { _ = n.server.Close() }

func loadTLS(files security) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, err
	}
	authorities, err := os.ReadFile(files.CA)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s holds no certificate", files.CA)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair},
		RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}

// An answer has one of a roster, empty and err.
type answer struct {
	Member
	tls *tls.Config
	// roster is the members as this one knows them, which takes no quorum.
	roster []*pb.Member
	empty  bool
	err    error
}

func (n *neighbours) ask(ctx context.Context) []answer {
	answers := make([]answer, len(n.members))
	var asking sync.WaitGroup
	for i, member := range n.members {
		a := &answers[i]
		a.Member, a.tls = member, n.tls
		asking.Go(func() {
			if a.empty = a.saysEmpty(ctx); !a.empty {
				a.roster, a.err = a.list(ctx)
			}
		})
	}
	asking.Wait()
	return answers
}

func (a *answer) saysEmpty(ctx context.Context) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, a.peerURL(), nil)
	if err != nil {
		return false
	}
	client := http.Client{Timeout: askTimeout, Transport: &http.Transport{TLSClientConfig: a.tls, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.Header.Get(emptyHeader) != ""
}

// call connects anew each time, since a pod's address changes.
func (a *answer) call(ctx context.Context, limit time.Duration, request func(context.Context, pb.ClusterClient) error) error {
	conn, err := grpc.NewClient("passthrough:///"+a.Client, grpc.WithTransportCredentials(credentials.NewTLS(a.tls)), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return errors.Join(request(ctx, pb.NewClusterClient(conn)), conn.Close())
}

func (a *answer) list(ctx context.Context) (roster []*pb.Member, err error) {
	err = a.call(ctx, askTimeout, func(ctx context.Context, etcd pb.ClusterClient) error {
		response, err := etcd.MemberList(ctx, &pb.MemberListRequest{})
		roster = response.GetMembers()
		return err
	})
	return roster, err
}

func (a *answer) add(ctx context.Context, m Member) (roster []*pb.Member, err error) {
	err = a.call(ctx, changeTimeout, func(ctx context.Context, etcd pb.ClusterClient) error {
		response, err := etcd.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{m.peerURL()}})
		roster = response.GetMembers()
		return err
	})
	return roster, err
}

func (a *answer) remove(ctx context.Context, id uint64) error {
	return a.call(ctx, changeTimeout, func(ctx context.Context, etcd pb.ClusterClient) error {
		_, err := etcd.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		return err
	})
}
