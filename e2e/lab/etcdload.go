package lab

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// EtcdLoad is what etcd's members have counted, all together.
type EtcdLoad struct {
	Revision, Proposals float64
	// Requests are by gRPC method. Each message on a stream is one.
	Requests             map[string]float64
	SentBytes            float64
	Watches, Connections float64
	CPU                  time.Duration
}

// EtcdLoad reads the counters of a lab with SeparateEtcd and no TLS.
func (l *Lab) EtcdLoad(ctx context.Context) (EtcdLoad, error) {
	load := EtcdLoad{Requests: map[string]float64{}}
	for _, h := range l.etcdHosts() {
		if err := load.addMetrics(ctx, h); err != nil {
			return load, fmt.Errorf("the metrics of etcd on %s: %w", h, err)
		}
		if err := load.addConnections(h); err != nil {
			return load, err
		}
		cpu, err := h.CPU(Program("etcd"))
		if err != nil {
			return load, err
		}
		load.CPU += cpu
	}
	return load, nil
}

func (load *EtcdLoad) addMetrics(ctx context.Context, h *Host) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, h.etcdClientURL()+"/metrics", nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: probeTimeout, Transport: &http.Transport{DialContext: h.lab.Dial, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	families, err := new(expfmt.TextParser).TextToMetricFamilies(response.Body)
	if err != nil {
		return err
	}
	value := func(name string) float64 {
		metrics := families[name].GetMetric()
		if len(metrics) != 1 {
			err = fmt.Errorf("%s is missing", name)
			return 0
		}
		return metrics[0].GetGauge().GetValue() + metrics[0].GetCounter().GetValue()
	}
	load.Revision = max(load.Revision, value("etcd_debugging_mvcc_current_revision"))
	load.Proposals = max(load.Proposals, value("etcd_server_proposals_committed_total"))
	load.SentBytes += value("etcd_network_client_grpc_sent_bytes_total")
	load.Watches += value("etcd_debugging_mvcc_watcher_total")
	for _, metric := range families["grpc_server_msg_received_total"].GetMetric() {
		for _, label := range metric.GetLabel() {
			if label.GetName() == "grpc_method" {
				load.Requests[label.GetValue()] += metric.GetCounter().GetValue()
			}
		}
	}
	return err
}

func (load *EtcdLoad) addConnections(h *Host) error {
	network, err := procfs.NewFS(h.proc())
	if err != nil {
		return err
	}
	sockets, err := network.NetTCP() //nolint:staticcheck // deprecated as slow, but the table is small, and netlink would need the host's namespace
	for _, socket := range sockets {
		for _, node := range h.lab.Nodes {
			if socket.St == unix.BPF_TCP_ESTABLISHED && socket.RemAddr.String() == node.IP {
				load.Connections++
			}
		}
	}
	return err
}
