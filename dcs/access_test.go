package dcs

import (
	"errors"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

func TestALimitedUsersPasswordRotatesInEitherOrder(t *testing.T) {
	address := freeAddress(t)
	startEtcd(t, address, freeAddress(t))
	m := join(t, "a", config.Etcd{Username: "agent", Password: "first-pw"}, address)
	open := m.listEndpoints()[0].client
	must := func(_ any, err error) { t.Helper(); check(t, err) }
	must(open.UserAdd(m.ctx, "root", "pw"))
	must(open.UserGrantRole(m.ctx, "root", "root"))
	must(open.UserAdd(m.ctx, "agent", "first-pw"))
	must(open.RoleAdd(m.ctx, "agent"))
	must(open.RoleGrantPermission(m.ctx, "agent", m.prefix, clientv3.GetPrefixRangeEnd(m.prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(open.UserGrantRole(m.ctx, "agent", "agent"))
	must(open.AuthEnable(m.ctx))
	root, err := clientv3.New(clientv3.Config{Endpoints: []string{address}, Username: "root", Password: "pw", Logger: zap.NewNop()})
	check(t, err)
	defer func() { _ = root.Close() }()
	reload := func(password string) {
		etcd := m.options.Etcd
		etcd.Password = password
		m.Reconfigure(etcd)
	}
	lease := m.newLease()
	works := func() {
		t.Helper()
		must(hedge(m.ctx, m.Store, patient, renewal(int64(lease))))
		m.expect(keyLeader, "a")
	}
	check(t, m.lead(cluster.Version{}, lease))

	reload("second-pw")
	works()
	must(root.UserChangePassword(m.ctx, "agent", "second-pw"))
	works()

	must(root.UserChangePassword(m.ctx, "agent", "third-pw"))
	if _, err := m.Read(m.ctx); !errors.Is(err, rpctypes.ErrAuthFailed) || !strings.Contains(err.Error(), "etcd3.password") || strings.Contains(err.Error(), "-pw") {
		t.Errorf("with an outdated password: %v", err)
	}
	reload("third-pw")
	works()
	must(root.Put(m.ctx, m.prefix+keyStatus, `{"optime":5}`))
	m.await("another's write", func(s *Snapshot) bool { return s.View.Optime == 5 })
}
