package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Cut makes packets between the host and the peers vanish, until Reconnect.
func (h *Host) Cut(ctx context.Context, peers ...*Host) error {
	h.note("cutting off from %v", peers)
	rules := fmt.Sprintf(`table ip cut {
	chain incoming { type filter hook input priority 0; ip saddr { %[1]s } drop; }
	chain outgoing { type filter hook output priority 0; ip daddr { %[1]s } drop; }
}
`, addressList(peers))
	return h.configureNetwork(ctx, rules, "nft", "-f", "-")
}

// Deafen makes packets from the peers vanish, but not those to them, until Reconnect.
func (h *Host) Deafen(ctx context.Context, peers ...*Host) error {
	h.note("dropping packets from %v", peers)
	return h.drop(ctx, "input", "ip saddr { "+addressList(peers)+" }")
}

// Mute makes packets to the peers vanish, but not those from them, until Reconnect.
func (h *Host) Mute(ctx context.Context, peers ...*Host) error {
	h.note("dropping packets to %v", peers)
	return h.drop(ctx, "output", "ip daddr { "+addressList(peers)+" }")
}

// CutPort makes the connections that the host opens to a TCP port of the peers
// go silent, until Reconnect.
func (h *Host) CutPort(ctx context.Context, port int, peers ...*Host) error {
	h.note("cutting off from port %d of %v", port, peers)
	return h.drop(ctx, "input", fmt.Sprintf("ip saddr { %s } tcp sport %d", addressList(peers), port))
}

func (h *Host) drop(ctx context.Context, hook, match string) error {
	rules := fmt.Sprintf("table ip cut {\n\tchain on_%[1]s { type filter hook %[1]s priority 0; %s drop; }\n}\n", hook, match)
	return h.configureNetwork(ctx, rules, "nft", "-f", "-")
}

func addressList(hosts []*Host) string {
	addresses := make([]string, len(hosts))
	for i, h := range hosts {
		addresses[i] = h.IP
	}
	return strings.Join(addresses, ", ")
}

// Choke lets the host receive so much more from other PostgreSQL servers, and
// then nothing until Reconnect. It holds a clone or a rewind half-way.
func (h *Host) Choke(ctx context.Context, megabytes int) error {
	h.note("choking after %d MB", megabytes)
	rules := fmt.Sprintf(`table ip cut {
	chain choke { type filter hook input priority 0; iifname eth0 tcp sport 5432 quota over %d mbytes drop; }
}
`, megabytes)
	return h.configureNetwork(ctx, rules, "nft", "-f", "-")
}

// Isolate cuts the host off from all others. Clients still reach it.
func (h *Host) Isolate(ctx context.Context) error { return h.Cut(ctx, without(h.lab.Hosts, h)...) }

func (h *Host) unplug(ctx context.Context) error {
	return h.Cut(ctx, append(without(slices.Concat(h.lab.Hosts, h.lab.outsiders), h), h.lab.Clients)...)
}

// Reconnect undoes every Cut and Choke of the host.
func (h *Host) Reconnect(ctx context.Context) error {
	h.note("reconnecting")
	return h.configureNetwork(ctx, "table ip cut\ndelete table ip cut\n", "nft", "-f", "-")
}

// Lose ends everything on the host without a packet to tell of it.
func (h *Host) Lose(ctx context.Context) error {
	if err := h.unplug(ctx); err != nil {
		return err
	}
	return h.Kill(Everything)
}

// Suspend freezes the host like a paused virtual machine, whose kernel answers
// no packet either.
func (h *Host) Suspend(ctx context.Context) error {
	if err := h.unplug(ctx); err != nil {
		return err
	}
	return h.Freeze(Everything)
}

// Mend undoes any fault: it reconnects and thaws the host, and starts its etcd
// member and its agent if they are not running. After Lose, that is a boot.
func (h *Host) Mend(ctx context.Context) error {
	return errors.Join(h.Reconnect(ctx), h.Thaw(), h.StartEtcd(), h.StartAgent())
}

// DivergedTables is a query that counts the tables that CrashDiverged made.
const DivergedTables = "SELECT count(*) FROM pg_class WHERE relname = 'diverged'"

// CrashDiverged has a primary commit a table that no standby receives, run any
// further statements likewise, and then lose its agent, guard and PostgreSQL.
func (h *Host) CrashDiverged(ctx context.Context, statements ...string) error {
	if err := h.Freeze(Backend("walsender")); err != nil {
		return err
	}
	first := []string{"SET synchronous_commit = local", "CREATE TABLE diverged AS SELECT generate_series(1, 1000) AS n"}
	if _, err := h.SQL(ctx, append(first, statements...)...); err != nil {
		return err
	}
	return h.Kill(Agent, Guard, PostgreSQL)
}
