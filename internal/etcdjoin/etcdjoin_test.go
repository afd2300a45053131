package etcdjoin

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/pgbaton/pgbaton/internal/testcert"
)

// A pod prepares its volume and then runs a real etcd, as the chart's does.
type pod struct {
	Options
	t    *testing.T
	etcd *embed.Etcd
	// said has what Prepare says, and up is closed once etcd serves.
	said chan string
	up   chan struct{}
	stop func()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPods(t *testing.T) []*pod {
	authority, certificates := testcert.NewAuthority(), t.TempDir()
	pair := authority.Issue("127.0.0.1")
	for name, text := range map[string][]byte{"ca.crt": authority.PEM, "tls.crt": pair.PEM, "tls.key": pair.KeyPEM} {
		check(t, os.WriteFile(filepath.Join(certificates, name), text, 0o600))
	}
	members, pods := make([]Member, 3), make([]*pod, 3)
	for i := range members {
		members[i].Name = fmt.Sprint("etcd-", i)
		for _, address := range []*string{&members[i].Client, &members[i].Peer} {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			check(t, err)
			defer func() { _ = listener.Close() }()
			*address = listener.Addr().String()
		}
		pods[i] = &pod{t: t, Options: Options{Members: members, Self: i, Listen: members[i], Volume: t.TempDir(), TLSDir: certificates}}
	}
	return pods
}

func (p *pod) start() {
	p.said, p.up, p.etcd = make(chan string, 1000), make(chan struct{}), nil
	p.Say = func(text string) { p.said <- text }
	ctx, cancel := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	p.stop = func() { cancel(); running.Wait() }
	p.t.Cleanup(p.stop)
	running.Go(func() {
		if err := p.run(ctx); err != nil && ctx.Err() == nil {
			p.t.Errorf("%s: %v", p.Listen.Name, err)
		}
	})
}

func (p *pod) run(ctx context.Context) error {
	if err := Prepare(ctx, p.Options); err != nil {
		return err
	}
	config, err := embed.ConfigFromFile(filepath.Join(p.Volume, "etcd.json"))
	if err != nil {
		return err
	}
	config.UnsafeNoFsync, config.ZapLoggerBuilder = true, embed.NewZapLoggerBuilder(zap.NewNop())
	if p.etcd, err = embed.StartEtcd(config); err != nil {
		return err
	}
	defer p.etcd.Close()
	select {
	case <-p.etcd.Server.ReadyNotify():
		close(p.up)
	case <-ctx.Done():
	}
	<-ctx.Done()
	return nil
}

const patience = 2 * time.Minute

func awaitUp(pods ...*pod) {
	for _, p := range pods {
		select {
		case <-p.up:
		case <-time.After(patience):
			p.awaitSaying("")
		}
	}
}

func (p *pod) awaitSaying(want string) {
	p.t.Helper()
	for deadline := time.After(patience); ; {
		select {
		case text := <-p.said:
			p.t.Logf("%s: %s", p.Listen.Name, text)
			if want != "" && strings.Contains(text, want) {
				return
			}
		case <-p.up:
			p.t.Fatalf("%s started instead of saying %q", p.Listen.Name, want)
		case <-deadline:
			p.t.Fatalf("%s is stuck", p.Listen.Name)
		}
	}
}

func (p *pod) loseVolume() { p.Volume = p.t.TempDir() }

func TestAnEmptyMemberNeverReturnsAsItsFormerSelf(t *testing.T) {
	pods := newPods(t)
	first, second, third := pods[0], pods[1], pods[2]
	first.start()
	second.start()
	first.awaitSaying("waiting for etcd-2, which may have some")
	third.start()
	awaitUp(pods...)
	_, err := first.etcd.Server.Put(t.Context(), &pb.PutRequest{Key: []byte("leader"), Value: []byte("a")})
	check(t, err)
	cluster, former := first.etcd.Server.Cluster().ID(), first.etcd.Server.MemberID()

	for _, address := range []string{first.Listen.Client, first.Listen.Peer} {
		config, err := loadTLS(first.security())
		check(t, err)
		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: config.RootCAs})
		if err == nil {
			check(t, conn.SetDeadline(time.Now().Add(patience)))
			_, err = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}
		if err == nil || os.IsTimeout(err) {
			t.Errorf("%s admits a client with no certificate: %v", address, err)
		}
	}

	// The founder loses its volume while the others are down, so nobody can tell it that it has had one.
	for _, p := range pods {
		p.stop()
	}
	first.loseVolume()
	first.start()
	first.awaitSaying("which may have some")
	second.start()
	third.start()
	awaitUp(pods...)
	server := first.etcd.Server
	found, err := server.Range(t.Context(), &pb.RangeRequest{Key: []byte("leader")})
	check(t, err)
	if found.Count != 1 || server.Cluster().ID() != cluster || server.MemberID() == former || len(server.Cluster().Members()) != 3 {
		t.Errorf("%d keys in cluster %s (was %s), as %s (was %s) among %v",
			found.Count, server.Cluster().ID(), cluster, server.MemberID(), former, server.Cluster().Members())
	}

	// Two empty members are a majority, but may not outvote the one with data.
	first.stop()
	second.stop()
	first.loseVolume()
	second.loseVolume()
	second.start()
	first.start()
	first.awaitSaying("see Lost volumes")
	third.stop()
	third.loseVolume()
	third.start()
	awaitUp(first)
	if first.etcd.Server.Cluster().ID() == cluster {
		t.Error("the new etcd has the ID of the lost one")
	}
}
