package lab

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// tellEtcd repeats a change, through one member after another, until it is made.
func (l *Lab) tellEtcd(ctx context.Context, change func(context.Context, *clientv3.Client) error) error {
	members, try := l.etcdHosts(), 0
	return Until(ctx, func() error {
		try++
		_, err := askEtcd(ctx, members[try%len(members)], func(ctx context.Context, c *clientv3.Client) (struct{}, error) {
			return struct{}{}, change(ctx, c)
		})
		return err
	})
}

// PutKey overwrites one of the cluster's keys, with no lease.
func (l *Lab) PutKey(ctx context.Context, key, value string) error {
	l.Clients.note("setting %s to %.40q", key, value)
	return l.tellEtcd(ctx, func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.Put(ctx, keyPrefix+key, value)
		return err
	})
}

// DeleteKeys deletes all of the cluster's keys.
func (l *Lab) DeleteKeys(ctx context.Context) error {
	l.Clients.note("deleting the cluster's keys")
	return l.tellEtcd(ctx, func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.Delete(ctx, keyPrefix, clientv3.WithPrefix())
		return err
	})
}

// CompactEtcd discards every revision so far, so that no watch can resume.
func (l *Lab) CompactEtcd(ctx context.Context) error {
	l.Clients.note("compacting etcd")
	return l.tellEtcd(ctx, func(ctx context.Context, c *clientv3.Client) error {
		put, err := c.Put(ctx, "/compacted", "")
		if err == nil {
			_, err = c.Compact(ctx, put.Header.Revision, clientv3.WithCompactPhysical())
		}
		return err
	})
}

func (l *Lab) snapshotFile() string { return filepath.Join(l.Shared, "etcd.snapshot") }

// SnapshotEtcd saves etcd's contents for RestoreEtcd.
func (l *Lab) SnapshotEtcd(ctx context.Context) error {
	leader, err := l.EtcdLeader(ctx)
	if err == nil {
		_, err = l.Clients.RunAsRoot(ctx, "etcdctl", "--endpoints", leader.etcdAddress(), "snapshot", "save", l.snapshotFile())
	}
	return err
}

// RestoreEtcd replaces etcd with a new cluster, made from the last snapshot.
func (l *Lab) RestoreEtcd(ctx context.Context) error {
	l.StopEtcd()
	token := fmt.Sprint("restored-", time.Now().UnixNano())
	for _, h := range l.etcdHosts() {
		h.note("restoring etcd's snapshot")
		if _, err := h.RunAsRoot(ctx, "rm", "-r", l.etcdDir()); err != nil {
			return err
		}
		_, err := h.RunAsRoot(ctx, "etcdctl", "snapshot", "restore", l.snapshotFile(), "--name", h.Name, "--data-dir", l.etcdDir(),
			"--initial-cluster", l.etcdMembers(), "--initial-cluster-token", token, "--initial-advertise-peer-urls", h.etcdPeerURL())
		if err != nil {
			return err
		}
	}
	if err := l.StartEtcd(); err != nil {
		return err
	}
	_, err := l.EtcdLeader(ctx)
	return err
}
