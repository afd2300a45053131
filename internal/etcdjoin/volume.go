package etcdjoin

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgbaton/pgbaton/internal/durable"
)

// An origin tells etcd where to begin if it has no data.
type origin struct {
	State   string `json:"initial-cluster-state"`
	Cluster string `json:"initial-cluster"`
	Token   string `json:"initial-cluster-token,omitempty"`
}

type security struct {
	CA            string `json:"trusted-ca-file"`
	Cert          string `json:"cert-file"`
	Key           string `json:"key-file"`
	DemandsClient bool   `json:"client-cert-auth"`
}

type etcdConfig struct {
	origin
	Name            string   `json:"name"`
	DataDir         string   `json:"data-dir"`
	ListenClient    string   `json:"listen-client-urls"`
	ListenPeer      string   `json:"listen-peer-urls"`
	ListenMetrics   string   `json:"listen-metrics-urls,omitempty"`
	AdvertiseClient string   `json:"advertise-client-urls"`
	AdvertisePeer   string   `json:"initial-advertise-peer-urls"`
	ClientSecurity  security `json:"client-transport-security"`
	PeerSecurity    security `json:"peer-transport-security"`
	CompactionMode  string   `json:"auto-compaction-mode"`
	CompactionAge   string   `json:"auto-compaction-retention"`
	SnapshotCount   int      `json:"snapshot-count"`
	PreVote         bool     `json:"pre-vote"`
}

func (o Options) dataDir() string { return filepath.Join(o.Volume, "data") }

func (o Options) security() security {
	in := func(name string) string { return filepath.Join(o.TLSDir, name) }
	return security{CA: in("ca.crt"), Cert: in("tls.crt"), Key: in("tls.key"), DemandsClient: true}
}

// hasData judges as etcd does: by whether there is a write-ahead log.
func (o Options) hasData() (bool, error) {
	entries, err := os.ReadDir(filepath.Join(o.dataDir(), "member", "wal"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".wal" }), err
}

// writeConfig puts the file on the volume, so that etcd cannot start on an emptied one that Prepare has not seen.
func (o Options) writeConfig(from origin) error {
	self := o.Members[o.Self]
	text, err := json.MarshalIndent(etcdConfig{
		origin: from, Name: self.Name, DataDir: o.dataDir(),
		ListenClient: o.Listen.clientURL(), ListenPeer: o.Listen.peerURL(), ListenMetrics: o.MetricsURL,
		AdvertiseClient: self.clientURL(), AdvertisePeer: self.peerURL(),
		ClientSecurity: o.security(), PeerSecurity: o.security(),
		CompactionMode: "periodic", CompactionAge: "1h", SnapshotCount: 10000, PreVote: true,
	}, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(o.Volume, "etcd.json"), text, 0o600)
}
