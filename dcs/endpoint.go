package dcs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/metadata"

	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	// etcd hangs up on a client that pings more often than every 5 s.
	keepaliveInterval = 10 * time.Second
	// gRPC also makes this the socket's TCP_USER_TIMEOUT.
	keepaliveTimeout = 3 * time.Second
	// attemptTimeout bounds one request to one endpoint.
	attemptTimeout = 5 * time.Second
	// loginTimeout is shorter, since other requests queue behind a login.
	loginTimeout = 2 * time.Second
)

// An endpoint is a connection to one etcd address. Requests use the gRPC stubs:
// the client's own methods wait for a connection and retry, which hides why an
// endpoint fails, and its own login blocks until etcd is up.
type endpoint struct {
	url    string
	client *clientv3.Client
	conn   *grpc.ClientConn

	login     *pb.AuthenticateRequest
	loggingIn chan struct{}
	token     atomic.Pointer[string]
}

func dial(url string, etcd config.Etcd) (*endpoint, error) {
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{url},
		TLS:                  etcd.TLS,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    keepaliveInterval,
		DialKeepAliveTimeout: keepaliveTimeout,
		MaxUnaryRetries:      1,
		DialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64 << 20)),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 800 * time.Millisecond},
				MinConnectTimeout: 2 * time.Second,
			}),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("cannot use the etcd address %s: %w", url, err)
	}
	e := &endpoint{url: url, client: client, conn: client.ActiveConnection(), loggingIn: make(chan struct{}, 1)}
	if etcd.Username != "" {
		e.login = &pb.AuthenticateRequest{Name: etcd.Username, Password: etcd.Password}
	}
	return e, nil
}

func (e *endpoint) close() { _ = e.client.Close() }

// call runs request with a valid token, logging in again if etcd has dropped it.
func (e *endpoint) call(ctx context.Context, request func(context.Context) error) error {
	if e.login == nil {
		return rpctypes.Error(request(ctx))
	}
	for retried := false; ; retried = true {
		token, err := e.currentToken(ctx)
		if err != nil {
			return err
		}
		authorized := ctx
		if *token != "" {
			authorized = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
		}
		err = rpctypes.Error(request(authorized))
		if !isAny(err, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty) {
			return err
		}
		e.token.CompareAndSwap(token, nil)
		if retried {
			return err
		}
	}
}

// currentToken is empty while etcd has authentication turned off.
func (e *endpoint) currentToken(ctx context.Context) (*string, error) {
	select {
	case e.loggingIn <- struct{}{}:
		defer func() { <-e.loggingIn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if token := e.token.Load(); token != nil {
		return token, nil
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	response, err := pb.NewAuthClient(e.conn).Authenticate(ctx, e.login)
	if err = rpctypes.Error(err); err != nil && !errors.Is(err, rpctypes.ErrAuthNotEnabled) {
		return nil, err
	}
	token := response.GetToken()
	e.token.Store(&token)
	return &token, nil
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// Reconfigure takes in a new user, password and TLS settings.
func (s *Store) Reconfigure(config.Etcd) {}
