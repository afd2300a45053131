// Package config reads Patroni's configuration: the local file and the dynamic
// part that is stored in etcd.
package config

import (
	"crypto/tls"
	"maps"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// Local is one node's configuration, checked and with defaults filled in.
type Local struct {
	Name, Scope, Namespace string
	Log                    Log
	Etcd                   Etcd
	REST                   REST
	Ctl                    Ctl
	Watchdog               Watchdog
	PgBouncer              PgBouncer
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

// Etcd says how to reach etcd.
type Etcd struct {
	// Endpoints are URLs.
	Endpoints []string
	// SRV, if set, is a domain whose SRV records list further endpoints.
	SRV, SRVSuffix string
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
	// TLS is nil for plain HTTP. It reads renewed files by itself, and has
	// ClientAuth set as verify_client asks.
	TLS *tls.Config
	// Allowlist has host names, addresses and CIDR blocks.
	Allowlist    []string
	AllowMembers bool
	// Headers go on every answer: http_extra_headers, and with TLS https_extra_headers.
	Headers map[string]string
	// ServerTokens is Original, Minimal or ProductOnly.
	ServerTokens string
}

// Ctl is how this node calls other members.
type Ctl struct {
	Auth Credential
	// TLS is for https addresses; nil for the defaults. It reads renewed files by itself.
	TLS *tls.Config
	// Unreadable names the files that a client had to do without. It explains a call that a member refuses.
	Unreadable error
}

// Watchdog is the watchdog section.
type Watchdog struct {
	// With neither On nor Required, no device is used.
	On, Required bool
	Device       string
	// SafetyMargin is in seconds; -1 stands for half of ttl.
	SafetyMargin int
}

// A Command is a program and its arguments, to be run without a shell.
type Command []string

// A Method is one of the user's ways to fill a data directory.
type Method struct {
	Name string
	// Command is nil for the built-in methods, initdb and basebackup. It ends
	// with the method's own keys, as --key=value.
	Command Command
	// NoParams leaves out --scope, --datadir and the like.
	NoParams, KeepData, NoLeader bool
	// Recovery and KeepRecovery are a bootstrap method's recovery_conf and keep_existing_recovery_conf.
	Recovery     map[string]string
	KeepRecovery bool
}

// Remote is the part of standby_cluster that cluster.Remote lacks.
type Remote struct {
	// Recovery has restore_command, archive_cleanup_command and recovery_min_apply_delay, if given.
	Recovery map[string]string
	// Methods are never empty.
	Methods []Method
}

// A Slot is a permanent slot, or with its empty fields matching anything, an entry of ignore_slots.
type Slot struct {
	Name string
	// Type is physical or logical.
	Type, Database, Plugin string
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
	// Method has no Command for initdb.
	Method Method
	// After is post_bootstrap; nil for none.
	After Command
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

	// ProxyURL is the proxy_url that the member publishes, if any.
	ProxyURL string
	// BinNames renames PostgreSQL's programs.
	BinNames map[string]string
	// BaseName is the stem of the configuration files' names, usually postgresql.
	// CustomConf, if set, is included in place of the base file.
	BaseName, CustomConf string
	UseUnixSocketRepl    bool
	// CtlTimeout is pg_ctl_timeout.
	CtlTimeout time.Duration
	// Callbacks are by action, such as on_start. A nil Command is not set.
	Callbacks              map[string]Command
	PrePromote, BeforeStop Command
	// Methods are create_replica_methods, in order; never empty.
	Methods []Method
	Remote  Remote
	// Slots are the permanent ones that apply to this kind of cluster, by name.
	Slots, IgnoredSlots []Slot
	UseSlots            bool

	byRole map[cluster.Role]roleSettings
}

// roleSettings are parameters_primary and the like.
type roleSettings struct {
	parameters map[string]string
	hba, ident []string
}

// ForRole returns p with the parameters and access rules of a role laid over it.
func (p PostgreSQL) ForRole(role cluster.Role) PostgreSQL {
	own := p.byRole[role]
	if len(own.parameters) > 0 {
		p.Parameters = maps.Clone(p.Parameters)
		maps.Copy(p.Parameters, own.parameters)
	}
	if own.hba != nil {
		p.HBA = own.hba
	}
	if own.ident != nil {
		p.Ident = own.ident
	}
	return p
}

// A Role is a database role and how to connect as it.
type Role struct {
	Username, Password string
	// Options are further libpq keywords, such as sslmode.
	Options map[string]string
}
