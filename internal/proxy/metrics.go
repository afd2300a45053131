package proxy

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgbaton/pgbaton/internal/proxy/relay"
)

type collector struct{ *tracker }

// Describe names nothing, since the labels are not known until a member is heard.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	health, stats := c.health.Load(), &c.relay.Stats
	emit := func(kind prometheus.ValueType, name, help string, value int64, labels ...string) {
		named := prometheus.Labels{"scope": health.Scope}
		for i := 0; i < len(labels); i += 2 {
			named[labels[i]] = labels[i+1]
		}
		desc := prometheus.NewDesc("pgbaton_proxy_"+name, help, nil, named)
		metric, err := prometheus.NewConstMetric(desc, kind, float64(value))
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	servers := [2]int64{relay.Replica: int64(len(health.Replicas))}
	if health.Primary != nil {
		servers[relay.Primary] = 1
	}
	for _, port := range []relay.Port{relay.Primary, relay.Replica} {
		name := port.String()
		fromClients, fromServers := c.relay.Traffic(port)
		emit(gauge, "servers", "Servers that the port leads to, not counting the fallback to the primary.", servers[port], "port", name)
		emit(gauge, "connections", "Open client connections.", stats.Open[port].Load(), "port", name)
		emit(gauge, "held_connections", "Connections that wait for a server.", stats.Held[port].Load(), "port", name)
		emit(counter, "connections_total", "Connections accepted.", stats.Accepted[port].Load(), "port", name)
		emit(counter, "client_bytes_total", "Bytes passed from clients.", fromClients, "port", name)
		emit(counter, "server_bytes_total", "Bytes passed from servers.", fromServers, "port", name)
		for why := range stats.Refused[port] {
			emit(counter, "refused_total", "Clients turned away.", stats.Refused[port][why].Load(), "port", name, "reason", relay.Refusal(why).String())
		}
	}
	var inTouch int64
	for _, member := range health.Members {
		if member.InTouch {
			inTouch++
		}
	}
	emit(gauge, "members_in_touch", "REST addresses that the proxy hears from.", inTouch)
	emit(gauge, "max_connections", "The limit on connections.", int64(c.relay.MaxConnections()))
	emit(counter, "retries_total", "Attempts on a server that failed.", stats.Retried.Load())
	emit(counter, "deposed_connections_total", "Sessions closed because their primary was deposed.", stats.Cut.Load())
	emit(counter, "cancels_total", "Unencrypted cancel requests passed on.", stats.Cancels.Load())
}
