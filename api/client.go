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

const maxResponseBytes = 8 << 20

// A Client calls one member. An answer other than success is an *Error.
type Client struct {
	// URL is the member's api_url. Its path is ignored.
	URL string
	// Credential is sent only with requests that change something.
	Credential config.Credential
	// TLS, if set, replaces the default settings for an https URL.
	TLS *tls.Config

	forwarding bool
}

// Status returns the member's own status.
func (c Client) Status(ctx context.Context) (*Status, error) { return get[Status](ctx, c, "/patroni") }

// Cluster returns the cluster as the member sees it.
func (c Client) Cluster(ctx context.Context) (*Cluster, error) {
	return get[Cluster](ctx, c, "/cluster")
}

// Switchover waits for a switchover to end, and returns the member's account of it.
func (c Client) Switchover(ctx context.Context, request SwitchoverRequest) (string, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return "", err
	}
	text, err := c.call(ctx, http.MethodPost, "/switchover", body)
	return string(text), err
}

func get[T any](ctx context.Context, c Client, path string) (*T, error) {
	body, err := c.call(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	var doc T
	if err := json.Unmarshal(body, &doc); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return &doc, nil
}

func (c Client) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	base, err := url.Parse(c.URL)
	if err != nil {
		return nil, fmt.Errorf("bad api_url: %w", err)
	}
	target := url.URL{Scheme: base.Scheme, Host: base.Host, Path: path}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if method != http.MethodGet {
		request.Header.Set("Content-Type", "application/json")
		request.SetBasicAuth(c.Credential.Username, c.Credential.Password)
	}
	if c.forwarding {
		request.Header.Set(forwardedHeader, "1")
	}
	// A bare transport follows no redirect and uses no proxy, so a credential
	// goes only to the member that it was meant for.
	transport := &http.Transport{
		DialContext:       (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig:   c.TLS,
		DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w", base.Host, err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return nil, fmt.Errorf("reading the answer of %s: %w", base.Host, err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, &Error{Code: response.StatusCode, Text: string(answer)}
	}
	return answer, nil
}

// Failsafe asks a member to stay out of elections, for a leader that has lost etcd.
func (c Client) Failsafe(ctx context.Context, leader cluster.Member) error {
	body, err := json.Marshal(map[string]string{"name": leader.Name, "conn_url": leader.ConnURL, "api_url": leader.APIURL})
	if err != nil {
		return err
	}
	answer, err := c.call(ctx, http.MethodPost, "/failsafe", body)
	if err == nil && string(answer) != "Accepted" {
		err = fmt.Errorf("it answered %q", answer)
	}
	return err
}
