package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/prometheus/procfs"

	"github.com/pgbaton/pgbaton/internal/proxy"
)

// A Proxy is a running `pgbaton proxy`.
type Proxy struct {
	*Job
	// These are its addresses, for Lab.Dial.
	Primary, Replica, HTTP string

	host *Host
}

// StartProxy starts a proxy on the clients' host, on ports 5000 to 5002, and waits until it is ready.
func (l *Lab) StartProxy(ctx context.Context, args ...string) (*Proxy, error) {
	return l.Clients.StartProxy(ctx, 5000, append(args, l.ConfigFile)...)
}

// StartProxy starts a proxy on three ports from the given one, and waits until it
// is ready. The arguments must name the members or a configuration.
func (h *Host) StartProxy(ctx context.Context, port int, args ...string) (_ *Proxy, err error) {
	at := func(offset int) string { return net.JoinHostPort(h.IP, strconv.Itoa(port+offset)) }
	p := &Proxy{Primary: at(0), Replica: at(1), HTTP: at(2), host: h}
	command := []string{"pgbaton", "proxy", "--primary-listen", p.Primary, "--replica-listen", p.Replica, "--http-listen", p.HTTP}
	if loops := os.Getenv("GOMAXPROCS"); loops != "" {
		command = append([]string{"env", "GOMAXPROCS=" + loops}, command...)
	}
	if p.Job, err = h.Start(append(command, args...)...); err != nil {
		return nil, err
	}
	for {
		status, _, err := p.Get(ctx, "/readiness")
		if status == http.StatusOK {
			return p, nil
		}
		if ctx.Err() != nil || !p.Running() {
			return nil, fmt.Errorf("the proxy on %s did not become ready (status %d, error %w)", h, status, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// URL is that of the node's REST API, for --member.
func (h *Host) URL() string { return "http://" + h.restAddress() }

// Get calls the proxy's HTTP port.
func (p *Proxy) Get(ctx context.Context, path string) (status int, answer string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.HTTP+path, nil)
	if err != nil {
		return 0, "", err
	}
	client := http.Client{Transport: &http.Transport{DialContext: p.host.lab.Dial, DisableKeepAlives: true}, Timeout: probeTimeout}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// Health returns the proxy's routes.
func (p *Proxy) Health(ctx context.Context) (health proxy.Health, err error) {
	_, answer, err := p.Get(ctx, "/health")
	if err == nil {
		err = json.Unmarshal([]byte(answer), &health)
	}
	return health, err
}

// Terminate sends the job SIGTERM.
func (j *Job) Terminate() error { return j.cmd.Process.Signal(syscall.SIGTERM) }

// Cost returns the processor time that the job has used, and its proportional set size in bytes.
func (j *Job) Cost() (cpu time.Duration, memory uint64, err error) {
	proc, err := procfs.NewProc(j.cmd.Process.Pid)
	if err != nil {
		return 0, 0, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return 0, 0, err
	}
	maps, err := proc.ProcSMapsRollup()
	return time.Duration(stat.CPUTime() * float64(time.Second)), maps.Pss, err
}

// Connect opens a superuser session at any address in the lab. The query has libpq's options.
func (l *Lab) Connect(ctx context.Context, address, query string) (*pgconn.PgConn, error) {
	config, err := pgconn.ParseConfig("postgres://" + address + "/postgres?target_session_attrs=any&" + query)
	if err != nil {
		return nil, err
	}
	config.User, config.Password, config.DialFunc = Superuser, SuperuserPassword, l.Dial
	return pgconn.ConnectConfig(ctx, config)
}
