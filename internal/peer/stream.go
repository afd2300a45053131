package peer

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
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

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// refusalRemedy says what to do about a failure to open a stream that waiting will not cure.
func refusalRemedy(err error) string {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, errRefused):
		return "a member refuses this node's credential; check that both can reach etcd, which holds the cluster secret"
	case untrusted:
		return "a member's certificate cannot be verified; it must name the host in its restapi.connect_address, " +
			"and ctl.cacert or restapi.cafile here must vouch for it"
	case operation != nil && operation.Op == "remote error":
		return "a member refuses TLS with this node; set ctl.certfile to a client certificate that its restapi.cafile vouches for"
	}
	return ""
}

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

func openStream(ctx context.Context, apiURL, clusterName string, identity Identity) (net.Conn, error) {
	if identity.Credential == (config.Credential{}) {
		return nil, errors.New("no credential yet")
	}
	target, err := url.Parse(apiURL)
	if err != nil || defaultPorts[target.Scheme] == "" {
		return nil, errors.New("api_url is not an http or https URL")
	}
	socket, err := connect(ctx, target.Hostname(), cmp.Or(target.Port(), defaultPorts[target.Scheme]))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	conn := socket
	if target.Scheme == "https" {
		settings := cmp.Or(identity.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
		settings.ServerName = target.Hostname()
		conn = tls.Client(socket, settings)
	}
	if err := upgrade(conn, target.Host, clusterName, identity.Credential); err != nil {
		_ = socket.Close()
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
	context.AfterFunc(ctx, func() { _ = socketOf(conn).Close() })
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
