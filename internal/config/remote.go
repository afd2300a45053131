package config

import (
	"net/url"
	"strings"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// remote reads standby_cluster. A host or a port may be a list, as for libpq.
func (r *reader) remote(n *node) cluster.Remote {
	host, port := n.get("host"), n.get("port")
	remote := cluster.Remote{On: host != nil || port != nil || n.get("restore_command") != nil}
	if slot := n.get("primary_slot_name"); slot != nil {
		remote.Slot = r.slotName(slot, r.text(slot, ""))
	}
	if host == nil && port == nil {
		return remote
	}
	hosts, ports := strings.Split(r.text(host, "localhost"), ","), strings.Split(r.text(port, "5432"), ",")
	if len(ports) > 1 && len(ports) != len(hosts) {
		r.fail(port, "has %d ports for %d hosts; give one, or one for each", len(ports), len(hosts))
	}
	for i := range hosts {
		address := "[" + strings.Trim(hosts[i], " []") + "]:" + strings.TrimSpace(ports[i%len(ports)])
		if strings.HasPrefix(address, "[]") {
			r.fail(n, "has an empty host; remove the spare comma")
		}
		hosts[i] = hostPort(r.address(n, address, 0))
	}
	target := url.URL{Scheme: "postgres", Host: strings.Join(hosts, ","), Path: "/postgres"}
	if len(hosts) > 1 && remote.Slot != "" {
		target.RawQuery = "target_session_attrs=read-write" // only the primary has the slot
	}
	remote.ConnURL = target.String()
	return remote
}

func (r *reader) remoteRecovery(n *node) map[string]string {
	recovery := map[string]string{}
	for _, key := range strings.Fields("restore_command archive_cleanup_command recovery_min_apply_delay") {
		if value := n.get(key); value != nil {
			recovery[key] = r.setting(value)
		}
	}
	return recovery
}
