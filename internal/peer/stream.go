package peer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	lookupTimeout = 5 * time.Second
	// connectTimeout is below the kernel's one second between SYNs, so that a
	// healed partition is noticed sooner.
	connectTimeout = 400 * time.Millisecond
	// stallTimeout is how long a handshake or a message may go unacknowledged.
	stallTimeout      = 2 * time.Second
	maxHandshakeBytes = 16 << 10
)

var errRefused = errors.New("credential refused")

var dialer = net.Dialer{
	Timeout:         connectTimeout,
	KeepAliveConfig: keepAlive,
	Control: func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		err := socket.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(stallTimeout.Milliseconds()))
		})
		return errors.Join(err, optionErr)
	},
}

func openStream(ctx context.Context, apiURL, clusterName string, credential config.Credential) (net.Conn, error) {
	if credential == (config.Credential{}) {
		return nil, errors.New("no credential yet")
	}
	target, err := url.Parse(apiURL)
	if err != nil || target.Scheme != "http" {
		return nil, errors.New("api_url is not an http URL")
	}
	conn, err := connect(ctx, target.Hostname(), cmp.Or(target.Port(), "80"))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := upgrade(conn, target.Host, clusterName, credential); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// connect resolves first, so that slow DNS does not use up connectTimeout.
func connect(ctx context.Context, host, port string) (conn net.Conn, err error) {
	lookupCtx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupHost(lookupCtx, host)
	for _, address := range addresses {
		if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(address, port)); err == nil {
			break
		}
	}
	return conn, err
}

func upgrade(conn net.Conn, host, clusterName string, credential config.Credential) error {
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: "http", Host: host, Path: Path},
		Header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}, clusterHeader: {url.PathEscape(clusterName)}},
	}
	request.SetBasicAuth(credential.Username, credential.Password)
	if err := errors.Join(conn.SetDeadline(time.Now().Add(stallTimeout)), request.Write(conn)); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHandshakeBytes)), request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusSwitchingProtocols:
		return conn.SetDeadline(time.Time{})
	case http.StatusUnauthorized:
		return errRefused
	default:
		return fmt.Errorf("answered %s", response.Status)
	}
}

// feed writes the newest message, then each newer one, until the stream ends.
func (l *link) feed(ctx context.Context, conn net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		// A receiver never writes, so this returns when the stream breaks.
		_, _ = conn.Read(make([]byte, 1))
		hangUp()
	}()
	var sent *[]byte
	for ctx.Err() == nil {
		if line := l.newest.Load(); line != sent {
			if _, err := conn.Write(*line); err != nil {
				return
			}
			sent = line
		}
		select {
		case <-ctx.Done():
		case <-l.wake:
		}
	}
}
