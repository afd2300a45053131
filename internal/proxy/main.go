package proxy

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/logging"
)

// Main runs a proxy as a process. The configuration at path, which may be
// empty, and the PATRONI_ variables fill in what the options leave out.
func Main(stop context.Context, path, caFile string, options Options) error {
	local, err := config.LoadClient(path, os.Environ())
	if err != nil {
		return err
	}
	options.Log = logging.New(config.Log{Level: "INFO", QueueSize: config.DefaultLogQueue})
	defer logging.Flush()
	if local.Ctl.Unreadable != nil {
		options.Log.Warn("members that use TLS may refuse this proxy", "error", local.Ctl.Unreadable)
	}
	options.Scope, options.TLS = local.Scope, local.Ctl.TLS
	options.Etcd = dcs.Options{Etcd: local.Etcd, Namespace: local.Namespace, Scope: local.Scope, Log: options.Log}
	if len(options.Members) == 0 && (local.Scope == "" || len(local.Etcd.Endpoints) == 0 && local.Etcd.SRV == "") {
		return errors.New("there is no way to find the members; give a configuration with scope and etcd3, or --member http://HOST:8008")
	}
	if caFile != "" {
		text, err := os.ReadFile(caFile)
		if err != nil {
			return fmt.Errorf("cannot read --cacert: %w", err)
		}
		if options.TLS.RootCAs = x509.NewCertPool(); !options.TLS.RootCAs.AppendCertsFromPEM(text) {
			return fmt.Errorf("--cacert %s holds no certificate; give a PEM file", caFile)
		}
	}
	p, err := Listen(options)
	if err != nil {
		return err
	}
	p.Run(stop)
	return nil
}
