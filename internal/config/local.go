// Package config reads Patroni's configuration: the local file and the dynamic
// part that is stored in etcd.
package config

import (
	"crypto/tls"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Local is one node's configuration, checked and with defaults filled in.
type Local struct {
	Name, Scope, Namespace string
	Log                    Log
	Etcd                   Etcd
	REST                   REST
	Ctl                    Ctl
	// Bootstrap is nil on a node that never creates a cluster.
	Bootstrap *Bootstrap
	Tags      cluster.Tags
	// PublishedTags are all tags, as they appear in the member key.
	PublishedTags map[string]any
	// Warnings are for the log: keys that have no effect.
	Warnings []string

	// host has the PostgreSQL settings that only the local file can give, and
	// postgres is the section as written, to be laid over the dynamic one.
	host     PostgreSQL
	postgres *node
}

// Log is the log section.
type Log struct {
	Level string
	JSON  bool
}

// Etcd says how to reach etcd.
type Etcd struct {
	// Endpoints are URLs.
	Endpoints []string
	// UseProxies keeps to Endpoints instead of discovering etcd's members.
	UseProxies         bool
	Username, Password string
	// TLS is nil for plain HTTP.
	TLS *tls.Config
}

// REST is the restapi section.
type REST struct {
	Listen string
	// URL is the api_url that the member publishes.
	URL string
	// Auth is zero if the cluster secret serves instead.
	Auth Credential
}

// Ctl is how this node calls other members.
type Ctl struct {
	Auth Credential
}

// A Credential is a user name and password for HTTP basic authentication.
type Credential struct {
	Username, Password string
}

// Bootstrap is how to create a cluster.
type Bootstrap struct {
	// DCS is the JSON that seeds /config, with synchronous_mode filled in.
	DCS []byte
	// Initdb are command-line arguments.
	Initdb []string
	// HBA is appended to pg_hba.conf once, unless PostgreSQL.HBA is set.
	HBA []string
}

// PostgreSQL is the postgresql section, local over dynamic over defaults.
type PostgreSQL struct {
	// Name and Scope are the member's and the cluster's.
	Name, Scope     string
	ListenAddresses []string
	Port            int
	// ConnURL is the conn_url that the member publishes.
	ConnURL string
	// DataDir and ConfigDir are absolute. BinDir is empty for PATH.
	DataDir, ConfigDir, BinDir string
	Superuser, Replication     Role
	// Rewind is Superuser unless a rewind role is configured.
	Rewind        Role
	Database      string
	PGPass        string
	UseUnixSocket bool
	// Parameters are the user's, as text. ClusterWide go on the command line,
	// except wal_keep_size, which is among Parameters.
	Parameters, ClusterWide map[string]string
	// Recovery is recovery_conf, with the recovery settings found in parameters.
	Recovery map[string]string
	// HBA and Ident replace their files unless nil.
	HBA, Ident []string
	// BasebackupArgs and RewindArgs are extra command-line arguments.
	BasebackupArgs, RewindArgs []string
	// The two remove_data_directory settings.
	RemoveOnRewindFailure, RemoveOnDivergedTimelines bool
}

// A Role is a database role and how to connect as it.
type Role struct {
	Username, Password string
	// Options are further libpq keywords, such as sslmode.
	Options map[string]string
}
