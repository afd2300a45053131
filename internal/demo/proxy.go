package demo

import (
	"context"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/internal/proxy"
)

// startProxy runs a proxy in this process, until stop is called.
func (d *demo) startProxy(ctx context.Context) (stop func(), err error) {
	log, err := os.OpenFile(filepath.Join(d.dir, "proxy.log"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	const anyPort = "127.0.0.1:0"
	options := proxy.Options{
		PrimaryListen: anyPort, ReplicaListen: anyPort, HTTPListen: anyPort, Scope: scope,
		MaxLag: proxy.DefaultLagLimit, Hold: proxy.DefaultHold, Log: hclog.New(&hclog.LoggerOptions{Output: log}),
	}
	for _, n := range d.nodes {
		options.Members = append(options.Members, n.client().URL)
	}
	if d.proxy, err = proxy.Listen(options); err != nil {
		_ = log.Close()
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		d.proxy.Run(ctx)
		_ = log.Close()
	}()
	return func() { cancel(); <-done }, nil
}
