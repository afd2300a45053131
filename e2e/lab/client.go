package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// probeTimeout bounds a connection or a health check, as the host may be silent.
const probeTimeout = 3 * time.Second

// Connect opens a superuser session on the node.
func (h *Host) Connect(ctx context.Context) (*pgconn.PgConn, error) {
	return h.ConnectTo(ctx, "postgres")
}

// ConnectTo is Connect for any database.
func (h *Host) ConnectTo(ctx context.Context, database string) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return h.lab.Login(ctx, h.postgresAddress(), database)
}

// SQL runs statements in one new session, each as its own transaction, and
// returns the first value of the last one as text: empty for NULL or no row.
func (h *Host) SQL(ctx context.Context, statements ...string) (value string, err error) {
	return h.SQLIn(ctx, "postgres", statements...)
}

// SQLIn is SQL for any database.
func (h *Host) SQLIn(ctx context.Context, database string, statements ...string) (value string, err error) {
	conn, err := h.ConnectTo(ctx, database)
	if err != nil {
		return "", fmt.Errorf("on %s: %w", h, err)
	}
	defer func() { _ = conn.Close(ctx) }()
	for _, statement := range statements {
		results, err := conn.Exec(ctx, statement).ReadAll()
		if err != nil {
			return "", fmt.Errorf("on %s: %s: %w", h, statement, err)
		}
		value = ""
		if len(results) > 0 && len(results[0].Rows) > 0 {
			value = string(results[0].Rows[0][0])
		}
	}
	return value, nil
}

// Expect returns an error unless a query's value is want.
func (h *Host) Expect(ctx context.Context, query, want string) error {
	got, err := h.SQL(ctx, query)
	if err == nil && got != want {
		return fmt.Errorf("on %s, %s gives %q, not %q", h, query, got, want)
	}
	return err
}

// Request calls the node's REST API. The credential may be nil.
func (h *Host) Request(ctx context.Context, method, path, body string, credential *url.Userinfo) (status int, answer string, err error) {
	request, err := http.NewRequestWithContext(ctx, method, h.lab.scheme()+h.restAddress()+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.URL.User = credential
	client := http.Client{Transport: &http.Transport{DialContext: h.lab.Dial, TLSClientConfig: h.lab.trust, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// Get is a Request with no credential and a short time-out.
func (h *Host) Get(ctx context.Context, path string) (status int, answer string, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return h.Request(ctx, http.MethodGet, path, "", nil)
}

// Check returns an error unless a health check answers 200.
func (h *Host) Check(ctx context.Context, path string) error {
	status, _, err := h.Get(ctx, path)
	if err == nil && status != http.StatusOK {
		return fmt.Errorf("%s answers %d on %s", h, status, path)
	}
	return err
}

// Status returns what pgbaton adds to /patroni.
func (h *Host) Status(ctx context.Context) (cluster.AgentStatus, error) {
	var status struct {
		Agent cluster.AgentStatus `json:"pgbaton"`
	}
	_, answer, err := h.Get(ctx, "/patroni")
	if err == nil {
		err = json.Unmarshal([]byte(answer), &status)
	}
	return status.Agent, err
}

// Credential returns the cluster secret as a credential, or nil if there is none.
func (l *Lab) Credential(ctx context.Context) (*url.Userinfo, error) {
	keys, err := l.Keys(ctx)
	secret, ok := keys["pgbaton/secret"]
	if !ok {
		return nil, err
	}
	return url.UserPassword("pgbaton", secret.Value), nil
}

// SwitchoverBody is the body of POST /switchover. The candidate may be nil.
func SwitchoverBody(leader, candidate *Host) string {
	if candidate == nil {
		return fmt.Sprintf(`{"leader":%q}`, leader.Name)
	}
	return fmt.Sprintf(`{"leader":%q,"candidate":%q}`, leader.Name, candidate.Name)
}

// Switchover asks the node, with the cluster secret, to hand over to a
// candidate, or to any if that is nil.
func (h *Host) Switchover(ctx context.Context, candidate *Host) error {
	credential, err := h.lab.Credential(ctx)
	if err != nil {
		return err
	}
	h.note("switching over to %s", cmp.Or(candidate, &Host{Name: "any standby"}))
	status, answer, err := h.Request(ctx, http.MethodPost, "/switchover", SwitchoverBody(h, candidate), credential)
	if err == nil && status != http.StatusOK {
		return fmt.Errorf("%s answers a switchover with %d: %s", h, status, answer)
	}
	return err
}
