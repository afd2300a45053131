// Package etcdjoin readies the volume of one member of the Helm chart's etcd.
//
// A member that has lost its data must not return under its old identity: it
// would have forgotten its votes and the entries that it acknowledged. So an
// empty member always joins as a new one, and a cluster is founded only when
// every member has said that it is empty.
//
// The package neither runs etcd nor deletes anything on disk.
package etcdjoin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// A Member is one of the members that the cluster should have. Its addresses are host:port.
type Member struct{ Name, Client, Peer string }

func (m Member) clientURL() string { return "https://" + m.Client }
func (m Member) peerURL() string   { return "https://" + m.Peer }

// in returns etcd's entry for m, or nil.
func (m Member) in(roster []*pb.Member) *pb.Member {
	for _, entry := range roster {
		if slices.Contains(entry.PeerURLs, m.peerURL()) {
			return entry
		}
	}
	return nil
}

// started tells a member that has run from one that was only added, which has no name yet.
func started(entry *pb.Member) bool { return entry.GetName() != "" }

// Options describe one member's place.
type Options struct {
	// Members join in this order, and the first founds the cluster.
	Members []Member
	// Self is an index into Members.
	Self int
	// Listen has the addresses to bind.
	Listen Member
	// MetricsURL is where /health and /metrics are served, if anywhere.
	MetricsURL string
	// Volume gets etcd.json, for etcd's --config-file, and the data.
	Volume string
	// TLSDir holds ca.crt, tls.crt and tls.key.
	TLSDir string
	// Say is given each new step or obstacle.
	Say func(string)
}

const retryPause = 500 * time.Millisecond

// Prepare returns once etcd may be started on the volume.
func Prepare(ctx context.Context, o Options) error {
	self := o.Members[o.Self]
	switch has, err := o.hasData(); {
	case err != nil:
		return err
	case has:
		o.Say("this member has its data")
		// Should the data vanish later, etcd has nobody to join, and refuses to start.
		return o.writeConfig(origin{State: "existing", Cluster: initialCluster(self)})
	}
	others, err := meet(o)
	if err != nil {
		return err
	}
	defer others.close()
	for last := ""; ; {
		from, err := o.enter(ctx, others)
		if err == nil {
			return o.writeConfig(from)
		}
		if text := err.Error(); text != last {
			o.Say("this member has no data: " + text)
			last = text
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryPause):
		}
	}
}

// enter takes one step towards membership. Its error says why there must be another.
func (o Options) enter(ctx context.Context, others *neighbours) (origin, error) {
	self, answers := o.Members[o.Self], others.ask(ctx)
	running := slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return a.roster == nil })
	if len(running) == 0 {
		return o.found(answers)
	}
	for _, a := range running {
		if former := self.in(a.roster); started(former) {
			if err := a.remove(ctx, former.ID); err != nil {
				return origin{}, fmt.Errorf("cannot remove its former self: %w; %s", err, remedy)
			}
			return origin{}, errors.New("removed its former self")
		}
	}
	for _, a := range running {
		if self.in(a.roster) != nil {
			return o.join(a.roster)
		}
	}
	// etcd refuses to start if the roster changes between joining and starting, so members take turns.
	sponsor := running[0]
	for _, earlier := range o.Members[:o.Self] {
		if !started(earlier.in(sponsor.roster)) {
			return origin{}, fmt.Errorf("waiting for %s to join first", earlier.Name)
		}
	}
	roster, err := sponsor.add(ctx, self)
	if err != nil {
		return origin{}, fmt.Errorf("waiting for etcd to admit it: %w", err)
	}
	return o.join(roster)
}

const remedy = "if this lasts, see Lost volumes in docs/kubernetes.md"

func (o Options) found(answers []answer) (origin, error) {
	for _, a := range answers {
		if !a.empty {
			return origin{}, fmt.Errorf("waiting for %s, which may have some (%w); %s", a.Name, a.err, remedy)
		}
	}
	if o.Self != 0 {
		return origin{}, fmt.Errorf("waiting for %s to found the cluster", o.Members[0].Name)
	}
	o.Say("no member has data: founding a new etcd")
	// A new token gives a new cluster ID, by which the agents know that their state is gone.
	return origin{State: "new", Cluster: initialCluster(o.Members[0]), Token: rand.Text()}, nil
}

func (o Options) join(roster []*pb.Member) (origin, error) {
	listed := slices.DeleteFunc(slices.Clone(o.Members), func(m Member) bool { return m.in(roster) == nil })
	if len(listed) != len(roster) {
		return origin{}, errors.New("etcd has a member that the chart does not; remove that with `etcdctl member remove`")
	}
	o.Say("joining as a new member")
	return origin{State: "existing", Cluster: initialCluster(listed...)}, nil
}

func initialCluster(members ...Member) string {
	entries := make([]string, len(members))
	for i, m := range members {
		entries[i] = m.Name + "=" + m.peerURL()
	}
	return strings.Join(entries, ",")
}
