package cluster

import (
	"fmt"
	"strconv"
)

// Tags are the member tags that the rules depend on, with defaults filled in.
type Tags struct {
	// FailoverPriority breaks ties in an election; at zero or less the member never leads.
	FailoverPriority int `json:"failover_priority"`
	// SyncPriority ranks would-be voters; at zero or less the member never is one.
	SyncPriority  int    `json:"sync_priority"`
	NoLoadBalance bool   `json:"noloadbalance,omitempty"`
	NoStream      bool   `json:"nostream,omitempty"`
	CloneFrom     bool   `json:"clonefrom,omitempty"`
	ReplicateFrom string `json:"replicatefrom,omitempty"`
}

// ReadTags interprets tags as they are published. Like Patroni, it takes any
// flag that is not false, zero or empty for true.
func ReadTags(published map[string]any) Tags {
	text := func(name string) string {
		if published[name] == nil {
			return ""
		}
		return fmt.Sprint(published[name])
	}
	flag := func(name string) bool { return published[name] != false && text(name) != "" && text(name) != "0" }
	priority := func(barred bool, name string) int {
		if barred {
			return 0
		}
		if value, err := strconv.Atoi(text(name)); err == nil {
			return value
		}
		return 1
	}
	return Tags{
		FailoverPriority: priority(flag("nofailover"), "failover_priority"),
		SyncPriority:     priority(flag("nosync") || flag("nostream"), "sync_priority"),
		NoLoadBalance:    flag("noloadbalance"),
		NoStream:         flag("nostream"),
		CloneFrom:        flag("clonefrom"),
		ReplicateFrom:    text("replicatefrom"),
	}
}
