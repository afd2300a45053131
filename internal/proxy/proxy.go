// Package proxy is `pgbaton proxy`: it listens to every member's announcements,
// and tells a relay where the primary and the fit standbys are.
//
// It takes no part in elections, holds no credential, and uses etcd only to find members.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/proxy/relay"
)

// The defaults of Options.
const (
	DefaultHold  = 30 * time.Second
	DefaultDrain = 10 * time.Second
)

const (
	maxHTTPConnections = 64
	httpPatience       = 5 * time.Second
)

var errBadMember = errors.New("--member takes the URL of a member's REST API with no password, such as http://10.0.0.1:8008")

// Options configure a proxy.
type Options struct {
	PrimaryListen, ReplicaListen, HTTPListen string
	// Members are REST URLs. If there are none, the members are found through Etcd.
	Members []string
	Etcd    dcs.Options
	// Scope is empty to follow the cluster of the first member heard.
	Scope string
	// TLS is for https URLs; nil for the defaults.
	TLS    *tls.Config
	MaxLag LagLimit
	// MaxConnections is zero for the usual limit.
	MaxConnections int
	// Hold is how long a new connection waits for a server, and Drain how long sessions may delay the exit.
	Hold, Drain time.Duration
	NoAffinity  bool
	// AllowTrust lets clients share in what pg_hba.conf grants to the proxy's address.
	AllowTrust bool
	Log        hclog.Logger
}

// A Proxy has its ports open.
type Proxy struct {
	// These are the addresses that it listens on.
	Primary, Replica, HTTP string

	options Options
	relay   *relay.Relay
	http    net.Listener
	store   *dcs.Store
}

// Listen checks the options and opens the ports. Run must follow.
func Listen(options Options) (p *Proxy, err error) {
	if options.MaxConnections < 0 || options.Hold < 0 || options.Drain < 0 {
		return nil, errors.New("--max-connections, --hold and --drain cannot be negative")
	}
	for _, member := range options.Members {
		if _, _, err := parseMember(member); err != nil {
			return nil, err
		}
	}
	if options.TLS == nil {
		options.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	p = &Proxy{options: options}
	if p.http, err = net.Listen("tcp", options.HTTPListen); err != nil {
		return nil, fmt.Errorf("cannot open the HTTP port: %w; free the address, or change --http-listen", err)
	}
	if len(options.Members) == 0 {
		p.store, err = dcs.Open(options.Etcd)
	}
	if err == nil {
		p.relay, err = relay.Listen(relay.Options{
			Listen:         [2]string{relay.Primary: options.PrimaryListen, relay.Replica: options.ReplicaListen},
			MaxConnections: options.MaxConnections, Hold: options.Hold, NoAffinity: options.NoAffinity, Log: options.Log,
		})
	}
	if err != nil {
		p.close()
		return nil, err
	}
	p.Primary, p.Replica, p.HTTP = p.relay.Bound[relay.Primary].String(), p.relay.Bound[relay.Replica].String(), p.http.Addr().String()
	return p, nil
}

func (p *Proxy) close() {
	_ = p.http.Close()
	if p.store != nil {
		p.store.Close()
	}
}

// Run serves until stop ends, and then drains.
func (p *Proxy) Run(stop context.Context) {
	defer p.close()
	// Routes are followed to the last, for the connections that are held.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	log := p.options.Log
	log.Info("proxy listening", "primary", p.Primary, "replica", p.Replica, "http", p.HTTP, "max_connections", p.relay.MaxConnections())
	t := newTracker(&p.options, p.relay)
	go t.run(ctx)
	if p.store != nil {
		go p.store.Watch(ctx, func(stored *dcs.Snapshot) {
			if urls := api.MemberURLs(stored.View, stored.View.Record); len(urls) > 0 {
				t.tell(ctx, func() { t.stored = urls })
			}
		})
	}

	var draining atomic.Bool
	server := &http.Server{Handler: t.handler(&draining), ReadTimeout: httpPatience, WriteTimeout: httpPatience, MaxHeaderBytes: 16 << 10}
	server.SetKeepAlivesEnabled(false)
	api.LimitConnections(server, maxHTTPConnections)
	defer func() { _ = server.Close() }()
	go func() { _ = server.Serve(p.http) }()

	context.AfterFunc(stop, func() {
		log.Info("stopping: taking no more connections, and waiting for the open ones", "drain", p.options.Drain)
		draining.Store(true)
		p.relay.Drain(p.options.Drain)
	})
	p.relay.Run()
}
