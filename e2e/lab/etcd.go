package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

const (
	keyPrefix   = "/service/" + Scope + "/"
	etcdTimeout = 2 * time.Second
)

func (l *Lab) etcdHosts() []*Host {
	return slices.DeleteFunc(slices.Clone(l.Hosts), func(h *Host) bool { return !h.hasEtcd })
}

func (h *Host) etcdAddress() string { return net.JoinHostPort(h.IP, "2379") }
func (h *Host) etcdPeerURL() string { return h.lab.scheme() + net.JoinHostPort(h.IP, "2380") }

func (l *Lab) etcdDir() string { return filepath.Join(l.Home, "etcd") }

func (l *Lab) etcdMembers() string {
	var members []string
	for _, member := range l.etcdHosts() {
		members = append(members, member.Name+"="+member.etcdPeerURL())
	}
	return strings.Join(members, ",")
}

// StartEtcd starts the host's etcd member, if it has one that is not running.
func (h *Host) StartEtcd() (err error) {
	if !h.hasEtcd || h.etcd.Running() {
		return nil
	}
	clientURL := h.etcdClientURL()
	h.etcd, err = h.startLogged(h.lab.etcdLog, h.command(nil, slices.Concat([]string{"etcd",
		"--name", h.Name, "--data-dir", h.lab.etcdDir(),
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", h.etcdPeerURL(), "--initial-advertise-peer-urls", h.etcdPeerURL(),
		"--initial-cluster", h.lab.etcdMembers()}, h.lab.etcdSecurityFlags(), h.lab.options.EtcdFlags)...))
	return err
}

// StopEtcd kills the host's etcd member.
func (h *Host) StopEtcd() {
	h.note("killing etcd")
	h.etcd.Kill()
}

// StartEtcd starts every etcd member that is not running.
func (l *Lab) StartEtcd() error {
	for _, h := range l.etcdHosts() {
		if err := h.StartEtcd(); err != nil {
			return err
		}
	}
	return nil
}

// StopEtcd kills every etcd member.
func (l *Lab) StopEtcd() {
	for _, h := range l.etcdHosts() {
		h.StopEtcd()
	}
}

// askEtcd uses a new connection, so that no earlier fault lingers in it.
func askEtcd[T any](ctx context.Context, h *Host, ask func(context.Context, *clientv3.Client) (T, error)) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	dial := func(ctx context.Context, addr string) (net.Conn, error) { return h.lab.Dial(ctx, "tcp", addr) }
	asRoot, err := h.lab.etcdRootTLS()
	if err != nil {
		return answer, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:   []string{h.etcdClientURL()},
		TLS:         asRoot,
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial)},
	})
	if err != nil {
		return answer, err
	}
	defer func() { _ = client.Close() }()
	if answer, err = ask(ctx, client); err != nil {
		return answer, fmt.Errorf("etcd on %s: %w", h, err)
	}
	return answer, nil
}

// A Key is the value of a key in etcd, and its lease if it has one.
type Key struct {
	Value string
	Lease int64
}

// Keys returns the cluster's keys, named without their prefix, from the first
// etcd member that answers.
func (l *Lab) Keys(ctx context.Context) (map[string]Key, error) {
	members := l.etcdHosts()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, failures := make(chan *clientv3.GetResponse, len(members)), make(chan error, len(members))
	for _, h := range members {
		go func() {
			answer, err := askEtcd(ctx, h, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
				return c.Get(ctx, keyPrefix, clientv3.WithPrefix())
			})
			if err != nil {
				failures <- err
				return
			}
			answers <- answer
		}()
	}
	var errs []error
	for range members {
		select {
		case err := <-failures:
			errs = append(errs, err)
		case answer := <-answers:
			keys := map[string]Key{}
			for _, kv := range answer.Kvs {
				keys[strings.TrimPrefix(string(kv.Key), keyPrefix)] = Key{Value: string(kv.Value), Lease: kv.Lease}
			}
			return keys, nil
		}
	}
	return nil, errors.Join(errs...)
}

// etcdLeadership returns the leader and all members' IDs, if all agree on it.
func (l *Lab) etcdLeadership(ctx context.Context) (*Host, map[*Host]uint64, error) {
	ids, leaderIDs := map[*Host]uint64{}, []uint64{}
	for _, h := range l.etcdHosts() {
		status, err := askEtcd(ctx, h, func(ctx context.Context, c *clientv3.Client) (*clientv3.StatusResponse, error) {
			return c.Status(ctx, h.etcdClientURL())
		})
		if err != nil {
			return nil, nil, err
		}
		ids[h], leaderIDs = status.Header.MemberId, append(leaderIDs, status.Leader)
	}
	for h, id := range ids {
		if slices.Equal(slices.Compact(slices.Clone(leaderIDs)), []uint64{id}) {
			return h, ids, nil
		}
	}
	return nil, nil, errors.New("etcd's members do not agree on a leader")
}

// EtcdLeader waits until all etcd members agree on a leader, and returns its host.
func (l *Lab) EtcdLeader(ctx context.Context) (leader *Host, err error) {
	err = Until(ctx, func() error {
		leader, _, err = l.etcdLeadership(ctx)
		return err
	})
	return leader, err
}

// TakeEtcdLead makes the host's etcd member the leader.
func (h *Host) TakeEtcdLead(ctx context.Context) error { return h.lab.moveEtcdLead(ctx, []*Host{h}) }

// AvoidEtcdLead makes sure that etcd's leader is on another host.
func (h *Host) AvoidEtcdLead(ctx context.Context) error {
	return h.lab.moveEtcdLead(ctx, without(h.lab.etcdHosts(), h))
}

func (l *Lab) moveEtcdLead(ctx context.Context, wanted []*Host) error {
	return Until(ctx, func() error {
		leader, ids, err := l.etcdLeadership(ctx)
		if err != nil || slices.Contains(wanted, leader) {
			return err
		}
		_, err = askEtcd(ctx, leader, func(ctx context.Context, c *clientv3.Client) (*clientv3.MoveLeaderResponse, error) {
			return c.MoveLeader(ctx, ids[wanted[0]])
		})
		return errors.Join(fmt.Errorf("etcd's leader is on %s", leader), err)
	})
}
