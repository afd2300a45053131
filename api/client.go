package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	maxResponseBytes = 8 << 20
	connectPatience  = 3 * time.Second
)

// A Client calls one member, which may run Patroni. An answer other than 200 or
// 202 is an *Error. A method that returns a string returns the member's own words.
type Client struct {
	// URL is the member's api_url. Its path is ignored.
	URL string
	// Credential is sent only with requests that change something, and for Config.
	Credential config.Credential
	// TLS, if set, replaces the default settings for an https URL.
	TLS *tls.Config
}

// Status returns the member's own status.
func (c Client) Status(ctx context.Context) (*Status, error) {
	status, err := get[Status](ctx, c, "/patroni")
	if err == nil && status.Role == cluster.RoleMaster {
		status.Role = cluster.RolePrimary
	}
	return status, err
}

// Cluster returns the cluster as the member sees it.
func (c Client) Cluster(ctx context.Context) (*Cluster, error) {
	return get[Cluster](ctx, c, "/cluster")
}

// Explain returns the member's account of the cluster. Patroni has none.
func (c Client) Explain(ctx context.Context) (*Explanation, error) {
	return get[Explanation](ctx, c, "/explain")
}

// Switchover waits for a switchover to end, unless it is scheduled.
func (c Client) Switchover(ctx context.Context, request SwitchoverRequest) (string, error) {
	return c.change(ctx, http.MethodPost, "/switchover", request)
}

// CancelSwitchover cancels the scheduled switchover. With none it fails with 404.
func (c Client) CancelSwitchover(ctx context.Context) (string, error) {
	return c.change(ctx, http.MethodDelete, "/switchover", nil)
}

// Failover waits for a failover to end.
func (c Client) Failover(ctx context.Context, request FailoverRequest) (string, error) {
	return c.change(ctx, http.MethodPost, "/failover", request)
}

// Restart waits for the member's PostgreSQL to restart, unless that is scheduled.
func (c Client) Restart(ctx context.Context, request RestartRequest) (string, error) {
	return c.change(ctx, http.MethodPost, "/restart", request)
}

// CancelRestart cancels the member's scheduled restart. With none it fails with 404.
func (c Client) CancelRestart(ctx context.Context) (string, error) {
	return c.change(ctx, http.MethodDelete, "/restart", nil)
}

// Reload has the member read its local configuration again.
func (c Client) Reload(ctx context.Context) (string, error) {
	return c.change(ctx, http.MethodPost, "/reload", nil)
}

// Reinitialize has a standby begin to replace its data.
func (c Client) Reinitialize(ctx context.Context, request ReinitializeRequest) (string, error) {
	return c.change(ctx, http.MethodPost, "/reinitialize", request)
}

// Config returns the dynamic configuration and its revision, which Patroni leaves zero.
func (c Client) Config(ctx context.Context) (json.RawMessage, int64, error) {
	body, header, err := c.call(ctx, http.MethodGet, "/config", nil, nil)
	revision, _ := parseEntityTag(header.Get("ETag"))
	return body, revision, err
}

// PatchConfig merges patch into the dynamic configuration, and returns the result. A null deletes.
func (c Client) PatchConfig(ctx context.Context, patch []byte) (json.RawMessage, error) {
	body, _, err := c.call(ctx, http.MethodPatch, "/config", patch, nil)
	return body, err
}

// PutConfig replaces the dynamic configuration. Unless revision is zero, it fails with
// 409 if the stored one has another; Patroni does not check that.
func (c Client) PutConfig(ctx context.Context, text []byte, revision int64) error {
	header := http.Header{}
	if revision != 0 {
		header.Set("If-Match", entityTag(revision))
	}
	_, _, err := c.call(ctx, http.MethodPut, "/config", text, header)
	return err
}

// Failsafe asks a member to stay out of elections, for a leader that has lost etcd.
func (c Client) Failsafe(ctx context.Context, leader cluster.Member) error {
	answer, err := c.change(ctx, http.MethodPost, "/failsafe", failsafeRequest{Name: leader.Name, ConnURL: leader.ConnURL, APIURL: leader.APIURL})
	if err == nil && answer != failsafeAccepted {
		err = fmt.Errorf("it answered %q", answer)
	}
	return err
}

func get[T any](ctx context.Context, c Client, path string) (*T, error) {
	c.Credential = config.Credential{}
	body, _, err := c.call(ctx, http.MethodGet, path, nil, nil)
	if err != nil {
		return nil, err
	}
	var doc T
	if err := json.Unmarshal(body, &doc); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return &doc, nil
}

func (c Client) change(ctx context.Context, method, path string, request any) (_ string, err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return "", err
		}
	}
	text, _, err := c.call(ctx, method, path, body, nil)
	return string(text), err
}

func (c Client) send(ctx context.Context, method, path string, body []byte, header http.Header) (*http.Response, error) {
	base, err := url.Parse(c.URL)
	if err != nil {
		return nil, fmt.Errorf("bad api_url: %w", err)
	}
	target := url.URL{Scheme: base.Scheme, Host: base.Host, Path: path}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.Credential != (config.Credential{}) {
		request.SetBasicAuth(c.Credential.Username, c.Credential.Password)
	}
	// A bare transport follows no redirect and uses no proxy, so a credential
	// goes only to the member that it was meant for.
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectPatience}).DialContext,
		TLSClientConfig:     c.TLS,
		TLSHandshakeTimeout: clientPatience,
		DisableKeepAlives:   true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w", base.Host, err)
	}
	return response, nil
}

func (c Client) call(ctx context.Context, method, path string, body []byte, header http.Header) ([]byte, http.Header, error) {
	response, err := c.send(ctx, method, path, body, header)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return nil, nil, fmt.Errorf("reading the answer of %s: %w", response.Request.URL.Host, err)
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusAccepted {
		return nil, nil, &Error{Code: response.StatusCode, Text: string(answer)}
	}
	return answer, response.Header, nil
}
