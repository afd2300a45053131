package pgbouncer

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/pgtest"
	"github.com/pgbaton/pgbaton/internal/testcert"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const password = "s3cret 'word"

// No test sends a query to a database, so nothing connects to its socket.
const settings = `[databases]
shop = host=%[1]s
Needs-Quotes = host=%[1]s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %[2]d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %[1]s/users
admin_users = admin
stats_users = reader
client_tls_sslmode = verify-ca
client_tls_ca_file = %[1]s/ca
client_tls_cert_file = %[1]s/cert
client_tls_key_file = %[1]s/key
`

// A fixture is a real PgBouncer that asks for TLS and a client certificate.
type fixture struct {
	Poolers
	mu       sync.Mutex
	warnings string
}

func start(t *testing.T) *fixture {
	program, err := exec.LookPath("/usr/sbin/pgbouncer")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	dir, port, authority := t.TempDir(), pgtest.FreePort(t), testcert.NewAuthority()
	own := authority.Issue("127.0.0.1")
	for name, content := range map[string][]byte{
		"ini": fmt.Appendf(nil, settings, dir, port), "users": fmt.Appendf(nil, "\"admin\" %[1]q\n\"reader\" %[1]q\n", password),
		"ca": authority.PEM, "cert": own.PEM, "key": own.KeyPEM,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	server := exec.CommandContext(t.Context(), program, filepath.Join(dir, "ini"))
	server.Stderr = t.Output()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })

	f := &fixture{}
	f.PgBouncer = config.PgBouncer{
		Addresses: []string{fmt.Sprint("127.0.0.1:", port)}, Auth: config.Credential{Username: "admin", Password: password},
		TLS: &tls.Config{RootCAs: authority.Pool(), Certificates: []tls.Certificate{own.Certificate}},
	}
	f.Warn = func(message string, args ...any) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.warnings += fmt.Sprintln(message, args)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for len(f.Survey(ctx)) == 0 {
		if !clock.Sleep(ctx, 20*time.Millisecond) {
			t.Fatal(f.warnings)
		}
		f.warnings = ""
	}
	return f
}

func (f *fixture) pools(databases ...string) (pools []cluster.Pool) {
	for _, database := range databases {
		pools = append(pools, cluster.Pool{Address: f.Addresses[0], Database: database})
	}
	return pools
}

func (f *fixture) expect(t *testing.T, what string, got []cluster.Pool, databases ...string) {
	t.Helper()
	if want := f.pools(databases...); !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v\n%s", what, got, want, f.warnings)
	}
}

func TestAPauseOfSomeoneElseIsLeftAlone(t *testing.T) {
	const odd, whole = "Needs-Quotes", ""
	f, ctx := start(t), t.Context()
	f.expect(t, "pausing one", f.Pause(ctx, f.pools("shop", `un"known; RESUME`)), "shop")
	f.expect(t, "pausing it again", f.Pause(ctx, f.pools("shop")))
	f.expect(t, "pausing all", f.Pause(ctx, f.Survey(ctx)), whole)
	f.expect(t, "running", f.Survey(ctx))
	f.Databases = []string{odd, "shop"}
	f.expect(t, "running, by name", f.Survey(ctx))
	f.expect(t, "left after resuming all", f.Resume(ctx, f.pools(whole)))
	f.expect(t, "pausing the other", f.Pause(ctx, f.Survey(ctx)), odd)
	f.expect(t, "running with both paused", f.Survey(ctx))
	for range 2 {
		f.expect(t, "left after resuming", f.Resume(ctx, f.pools(odd, "shop", "unknown", whole)))
	}
	f.expect(t, "running at the end", f.Survey(ctx), odd, "shop")
}

func TestTheSurveysSessionIsNotTrustedToStayTrue(t *testing.T) {
	f, ctx := start(t), t.Context()
	operator := f.Poolers
	f.Kept, f.Databases = &Sessions{}, []string{"shop"}

	surveyed := f.Survey(ctx)
	f.expect(t, "the operator's pause", operator.Pause(ctx, surveyed), "shop")
	f.expect(t, "pausing after the operator", f.Pause(ctx, surveyed))
	f.expect(t, "left after the operator resumes", operator.Resume(ctx, surveyed))

	f.expect(t, "running", f.Survey(ctx), "shop")
	reloaded := f.Poolers
	reloaded.Addresses = nil
	f.expect(t, "pausing an address that is no longer listed", reloaded.Pause(ctx, surveyed))

	f.expect(t, "running still", f.Survey(ctx), "shop")
	broken := f.Kept.take(surveyed[0])
	broken.close()
	f.Kept.keep(surveyed[0], broken)
	f.expect(t, "pausing after the session broke", f.Pause(ctx, surveyed), "shop")
	f.expect(t, "running while paused", f.Survey(ctx))
	f.expect(t, "left after resuming", f.Resume(ctx, surveyed))
	f.expect(t, "running at the end", f.Survey(ctx), "shop")
}

func TestANameThatPgBouncerCannotReadIsNeverOwed(t *testing.T) {
	f, ctx := start(t), t.Context()
	unreadable := f.pools(strings.Repeat("x", 300), "shop\x00", "\x00")
	f.expect(t, "pausing", f.Pause(ctx, unreadable))
	f.expect(t, "left after resuming", f.Resume(ctx, unreadable))
	f.Databases = []string{"shop"}
	f.expect(t, "running", f.Survey(ctx), "shop")
}

func TestRefusalsAreExplained(t *testing.T) {
	f := start(t)
	good := f.PgBouncer
	for warning, spoil := range map[string]func(){
		"admin_users":           func() { f.Auth.Username = "reader" },
		"authentication failed": func() { f.Auth.Password += "!" },
		"unknown authority":     func() { f.TLS = &tls.Config{RootCAs: testcert.NewAuthority().Pool()} },
		"SSL required":          func() { f.TLS = nil },
	} {
		f.PgBouncer, f.warnings = good, ""
		spoil()
		f.expect(t, warning, f.Survey(t.Context()))
		f.expect(t, warning+", so still to resume", f.Resume(t.Context(), f.pools("")), "")
		if !strings.Contains(f.warnings, warning) || strings.Contains(f.warnings, password) {
			t.Errorf("want %q and no password in: %s", warning, f.warnings)
		}
	}
}

func TestACommandIsNeverCancelled(t *testing.T) {
	f, ctx := start(t), t.Context()
	f.Pause(ctx, f.Survey(ctx))
	c, err := connect(ctx, &f.PgBouncer, f.Addresses[0])
	if err != nil {
		t.Fatal(err)
	}
	defer c.close()
	_ = c.conn.CancelRequest(ctx) // as the driver does when a context ends
	f.expect(t, "running", f.Survey(ctx))
}

func TestOnlyListedAddressesAreCalled(t *testing.T) {
	f, ctx := start(t), t.Context()
	paused, listed := f.Pause(ctx, f.Survey(ctx)), f.Addresses
	f.Addresses = nil
	if left := f.Resume(ctx, paused); len(left) > 0 || !strings.Contains(f.warnings, "run RESUME") {
		t.Errorf("left %v, with warnings: %s", left, f.warnings)
	}
	f.Addresses = listed
	f.expect(t, "running", f.Survey(ctx))
}
