package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
)

// A fixture is a real etcd with the cluster "demo", whose members are fakes that note each changing request.
type fixture struct {
	t    *testing.T
	etcd *clientv3.Client

	mu sync.Mutex
	// refusals are answers by the start of a request, such as "503 busy" for "b POST /restart".
	refusals map[string]string
	requests []string
}

func newFixture(t *testing.T) *fixture {
	settings := embed.NewConfig()
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	settings.Dir, settings.LogLevel, settings.UnsafeNoFsync = t.TempDir(), "fatal", true
	settings.ListenClientUrls, settings.AdvertiseClientUrls, settings.ListenPeerUrls = anyPort, anyPort, anyPort
	settings.AdvertisePeerUrls = anyPort
	settings.InitialCluster = settings.InitialClusterFromName(settings.Name)
	etcd, err := embed.StartEtcd(settings)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("PATRONICTL_CONFIG_FILE", "")
	t.Setenv("DCS_URL", "etcd3://"+etcd.Clients[0].Addr().String()+"/service")
	f := &fixture{t: t, etcd: v3client.New(etcd.Server)}
	f.put("initialize", "42")
	f.put("leader", "a")
	f.put("pgbaton/secret", "s3cret")
	f.put("config", `{"ttl":30,"postgresql":{"parameters":{"jit":"off"}}}`)
	return f
}

func (f *fixture) put(key, value string) {
	if _, err := f.etcd.Put(f.t.Context(), "/service/demo/"+key, value); err != nil {
		f.t.Fatal(err)
	}
}

// member publishes a member with more fields, and returns its REST server.
func (f *fixture) member(name, fields string, serve func(http.Handler) *httptest.Server) *httptest.Server {
	server := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = fmt.Fprintf(w, `{"state":"running","server_version":170010,"patroni":{"version":"4.1.4"},%s}`, fields)
			return
		}
		body, _ := io.ReadAll(r.Body)
		_, password, _ := r.BasicAuth()
		request := strings.Join(strings.Fields(fmt.Sprintln(name, r.Method, r.URL.Path, string(body), password)), " ")
		f.mu.Lock()
		defer f.mu.Unlock()
		f.requests = append(f.requests, request)
		for start, answer := range f.refusals {
			if code := 0; strings.HasPrefix(request, start) {
				_, _ = fmt.Sscan(answer, &code)
				w.WriteHeader(code)
				_, _ = io.WriteString(w, answer[4:])
			}
		}
	}))
	f.t.Cleanup(server.Close)
	f.put("members/"+name, fmt.Sprintf(`{"conn_url":"postgres://%s.invalid/postgres","api_url":%q,"state":"running","timeline":1,%s}`, name, server.URL, fields))
	return server
}

// A trial is a command line, and all that should come of it.
type trial struct {
	args, input string
	refusals    map[string]string
	code        int
	// want is part of the output, and requests are all that the members get, on a line each.
	want, requests string
}

func (f *fixture) try(trials ...trial) {
	f.t.Helper()
	for _, c := range trials {
		f.mu.Lock()
		f.refusals, f.requests = c.refusals, nil
		f.mu.Unlock()
		var out strings.Builder
		code := Run(f.t.Context(), strings.Fields(c.args), Terminal{In: strings.NewReader(c.input), Out: &out, Err: &out})
		f.mu.Lock()
		if requests := strings.Join(f.requests, "\n"); code != c.code || requests != c.requests || !strings.Contains(out.String(), c.want) {
			f.t.Errorf("%s: exit %d after requests:\n%s\noutput:\n%s\nwant exit %d, requests:\n%s\noutput:\n%s", c.args, code, requests, &out, c.code, c.requests, c.want)
		}
		f.mu.Unlock()
	}
}
