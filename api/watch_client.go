package api

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// watchPatience is how long a member may be silent before it is taken for lost.
const watchPatience = 3 * watchKeepAlive

// ErrNoWatch says that a member answers, but not with a stream: it runs Patroni, or serves too many.
var ErrNoWatch = errors.New("it does not stream /watch")

var errSilent = fmt.Errorf("it has been silent for %v", watchPatience)

// Watch calls hear with each of the member's announcements, and again at each keep-alive, until the stream fails.
func (c Client) Watch(ctx context.Context, hear func(*Announcement) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(watchPatience, func() { cancel(errSilent) })
	defer silence.Stop()
	c.Credential.Username, c.Credential.Password = "", ""
	response, err := c.send(ctx, http.MethodGet, watchPath, nil, nil)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.Header.Get("Content-Type") != watchType {
		return ErrNoWatch
	}
	var latest *Announcement
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		silence.Reset(watchPatience)
		if len(lines.Bytes()) > 0 || latest == nil {
			latest = &Announcement{}
			if err := json.Unmarshal(lines.Bytes(), latest); err != nil {
				return fmt.Errorf("reading %s: %w", watchPath, err)
			}
		}
		if err := hear(latest); err != nil {
			return err
		}
	}
	return cmp.Or(context.Cause(ctx), lines.Err(), io.EOF)
}

// Poll makes up an announcement from a member's health checks. It has no term, and says nothing of pg_hba.conf.
func (c Client) Poll(ctx context.Context) (*Announcement, error) {
	ctx, cancel := context.WithTimeout(ctx, watchPatience)
	defer cancel()
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	listing, err := c.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(listing.Members, func(m Member) bool {
		// Patroni gives its name only from release 3.1 on.
		return m.Name == status.Patroni.Name || status.Patroni.Name == "" && c.isAt(ctx, m.APIURL)
	})
	if at < 0 {
		return nil, errors.New("it is not among the members that it lists")
	}
	self := listing.Members[at]
	a := &Announcement{
		Scope: status.Patroni.Scope, Name: self.Name, SystemID: status.SystemID, Timeline: status.Timeline,
		Address: net.JoinHostPort(self.Host, strconv.Itoa(self.Port)),
	}
	var view cluster.View
	for _, member := range listing.Members {
		view.Members = append(view.Members, cluster.Member{APIURL: member.APIURL})
	}
	a.Members = MemberURLs(&view, nil)
	if self.Lag != nil && self.Lag.Known {
		a.Lag = &cluster.Lag{ReplayBytes: self.Lag.Bytes}
	}
	path, verdict := "/replica", &a.Readable
	switch status.Role {
	case cluster.RolePrimary:
		path, verdict = "/primary", &a.Writable
	case cluster.RoleStandbyLeader:
		path, verdict = "/standby-leader", &a.StandbyLeader
	}
	_, err = get[json.RawMessage](ctx, c, path)
	if _, refused := errors.AsType[*Error](err); err != nil && !refused {
		return nil, err
	}
	*verdict = err == nil
	return a, nil
}

// isAt reports whether an api_url leads to the address that the client calls.
func (c Client) isAt(ctx context.Context, apiURL string) bool {
	theirs, err := url.Parse(apiURL)
	ours, ourErr := url.Parse(c.URL)
	if err != nil || ourErr != nil || theirs.Port() != ours.Port() {
		return false
	}
	addresses, _ := net.DefaultResolver.LookupHost(ctx, theirs.Hostname()) // a name that does not resolve leads nowhere
	return slices.Contains(addresses, ours.Hostname())
}
