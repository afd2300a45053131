package demo

import (
	"context"
	"net/url"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
)

func startEtcd(ctx context.Context, dir string) (*embed.Etcd, error) {
	addrs, err := freeAddrs(2)
	if err != nil {
		return nil, err
	}
	client, peer := []url.URL{{Scheme: "http", Host: addrs[0]}}, []url.URL{{Scheme: "http", Host: addrs[1]}}
	config := embed.NewConfig()
	config.Dir = filepath.Join(dir, "etcd")
	config.LogOutputs, config.LogLevel = []string{filepath.Join(dir, "etcd.log")}, "error"
	config.ListenClientUrls, config.AdvertiseClientUrls = client, client
	config.ListenPeerUrls, config.AdvertisePeerUrls = peer, peer
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return nil, err
	}
	select {
	case <-etcd.Server.ReadyNotify():
		return etcd, nil
	case <-ctx.Done():
		etcd.Close()
		return nil, ctx.Err()
	}
}
