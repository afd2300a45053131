//go:build kubernetes

package kube_test

import (
	"fmt"
	"net"
	"net/url"
	"slices"
)

type metadata struct {
	Name, UID, DeletionTimestamp string
	Labels                       map[string]string
}

type condition struct {
	Type, Status string
}

type pod struct {
	Metadata metadata
	Status   struct {
		PodIP             string
		Conditions        []condition
		ContainerStatuses []struct{ RestartCount int }
	}
}

func (p pod) String() string { return p.Metadata.Name }

func (p pod) component() string { return p.Metadata.Labels["app.kubernetes.io/component"] }

func (p pod) postgres() string { return net.JoinHostPort(p.Status.PodIP, "5432") }

func (p pod) ready() bool {
	return p.Metadata.DeletionTimestamp == "" && slices.Contains(p.Status.Conditions, condition{"Ready", "True"})
}

func (r *release) selector(components string) string {
	return fmt.Sprintf("app.kubernetes.io/instance=%s,app.kubernetes.io/component in (%s)", r.name, components)
}

// pods returns the pods of some components, given with commas, in order of name.
func (r *release) pods(components string) []pod {
	r.t.Helper()
	var list struct{ Items []pod }
	r.must(r.Get(r.t.Context(), "pods?labelSelector="+url.QueryEscape(r.selector(components)), &list))
	return list.Items
}

// gone returns an error if any of the pods is still there.
func (r *release) gone(old ...pod) error {
	r.t.Helper()
	for _, now := range r.pods(servers) {
		if slices.ContainsFunc(old, func(p pod) bool { return p.Metadata.UID == now.Metadata.UID }) {
			return fmt.Errorf("the pod %s was not replaced", now)
		}
	}
	return nil
}

// deletePods does its own waiting: kubectl 1.34 can mistake a pod's replacement for the pod, and wait for ever.
func (r *release) deletePods(old ...pod) {
	r.t.Helper()
	r.run(append([]string{"kubectl", "delete", "pods", "--wait=false"}, names(old)...)...)
	r.eventually(func() error { return r.gone(old...) })
}

func (r *release) service(suffix string) (addr string) {
	r.t.Helper()
	var service struct{ Spec struct{ ClusterIP string } }
	r.must(r.Get(r.t.Context(), "services/"+r.object(suffix), &service))
	return net.JoinHostPort(service.Spec.ClusterIP, "5432")
}

func (r *release) secret(suffix string) map[string][]byte {
	r.t.Helper()
	var secret struct{ Data map[string][]byte }
	r.must(r.Get(r.t.Context(), "secrets/"+r.object(suffix), &secret))
	return secret.Data
}

func claimOf(p pod) string { return "persistentvolumeclaims/data-" + p.Metadata.Name }

func (r *release) volumeOf(p pod) string {
	r.t.Helper()
	var claim struct{ Spec struct{ VolumeName string } }
	r.must(r.Get(r.t.Context(), claimOf(p), &claim))
	return claim.Spec.VolumeName
}
