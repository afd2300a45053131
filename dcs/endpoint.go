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
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

const (
	// etcd hangs up on a client that pings more often than every 5 s.
	keepaliveInterval = 10 * time.Second
	// gRPC also makes this the socket's TCP_USER_TIMEOUT.
	keepaliveTimeout = 3 * time.Second
	flowWindow       = 4 << 20
	// attemptTimeout bounds one request to one endpoint.
	attemptTimeout = 5 * time.Second
	// loginTimeout is shorter, since other requests queue behind a login.
	loginTimeout = 2 * time.Second
	// loginPause follows a refused login, since each one costs etcd a bcrypt.
	loginPause = time.Second
)

// An endpoint is a connection to one etcd address. Requests use the gRPC stubs:
// the client's own methods wait for a connection and retry, which hides why an
// endpoint fails, and its own login blocks until etcd is up.
type endpoint struct {
	url    string
	client *clientv3.Client
	conn   *grpc.ClientConn

	access    *access
	loggingIn chan struct{}
	token     atomic.Pointer[token]
	// refused is the last login that failed, and refusedAt when. loggingIn guards them.
	refused   *login
	refusedAt time.Time
}

func dial(url string, access *access) (*endpoint, error) {
	transport := insecure.NewCredentials()
	if isTLS(url) {
		transport = renewableTLS{credentials.NewTLS(nil), access}
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{url},
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    keepaliveInterval,
		DialKeepAliveTimeout: keepaliveTimeout,
		MaxUnaryRetries:      1,
		DialOptions: []grpc.DialOption{
			grpc.WithTransportCredentials(transport),
			grpc.WithNoProxy(),
			// With windows that adapt, a ping follows every answer.
			grpc.WithStaticConnWindowSize(flowWindow),
			grpc.WithStaticStreamWindowSize(flowWindow),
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
	return &endpoint{url: url, client: client, conn: client.ActiveConnection(), access: access, loggingIn: make(chan struct{}, 1)}, nil
}

func (e *endpoint) close() { _ = e.client.Close() }

// call runs request with a valid token, logging in again if etcd has dropped it.
func (e *endpoint) call(ctx context.Context, request func(context.Context) error) error {
	for retried := false; ; retried = true {
		token, err := e.currentToken(ctx)
		if err != nil {
			return err
		}
		authorized := ctx
		if token.text != "" {
			authorized = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token.text)
		}
		err = rpctypes.Error(request(authorized))
		if !isAny(err, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty) &&
			(!token.stopgap || !errors.Is(err, rpctypes.ErrPermissionDenied)) {
			return err
		}
		e.token.CompareAndSwap(token, nil)
		if retried {
			return err
		}
	}
}

// A token is etcd's answer to a login. Its text is empty with no user, and while etcd has authentication turned off.
type token struct {
	text string
	// wanted is the login that was configured when it was got.
	wanted *login
	// stopgap says that it is of the login before, as etcd refused the one wanted.
	stopgap bool
}

func (e *endpoint) currentToken(ctx context.Context) (*token, error) {
	wanted := e.access.login.Load()
	if wanted.username == "" {
		return &token{}, nil
	}
	select {
	case e.loggingIn <- struct{}{}:
		defer func() { <-e.loggingIn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if held := e.token.Load(); held != nil && held.wanted == wanted {
		return held, nil
	}
	if e.refused == wanted && time.Since(e.refusedAt) < loginPause {
		return nil, rpctypes.ErrAuthFailed
	}
	text, err := e.logIn(ctx, wanted)
	stopgap := err != nil
	// A new password may reach the agent before it reaches etcd.
	if last := e.access.accepted.Load(); errors.Is(err, rpctypes.ErrAuthFailed) && last != nil && last != wanted {
		text, err = e.logIn(ctx, last)
	}
	if errors.Is(err, rpctypes.ErrAuthFailed) {
		e.refused, e.refusedAt = wanted, time.Now()
	}
	if err != nil {
		return nil, err
	}
	got := &token{text, wanted, stopgap}
	e.token.Store(got)
	return got, nil
}

func (e *endpoint) logIn(ctx context.Context, as *login) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	response, err := pb.NewAuthClient(e.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: as.username, Password: as.password})
	if err = rpctypes.Error(err); err != nil && !errors.Is(err, rpctypes.ErrAuthNotEnabled) {
		return "", err
	}
	e.access.accepted.Store(as)
	return response.GetToken(), nil
}
