package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	firstRetry   = 10 * time.Millisecond
	longestRetry = 500 * time.Millisecond
	// pollInterval is for a member that does not stream.
	pollInterval = time.Second
)

var errStranger = errors.New("it is no member")

// An endpoint is one address at which a member may serve REST.
type endpoint struct {
	address netip.AddrPort
	// url gives the scheme, and the name that a certificate must have.
	url  atomic.Pointer[url.URL]
	stop context.CancelFunc

	// These belong to the tracker. The report has no announcement until one is heard.
	report
	problem string
}

// follow listens to an endpoint until ctx ends.
func (t *tracker) follow(ctx context.Context, e *endpoint) {
	for wait := firstRetry; ; wait = min(2*wait, longestRetry) {
		at := e.url.Load()
		client := api.Client{URL: at.Scheme + "://" + e.address.String(), TLS: t.options.TLS.Clone()}
		client.TLS.ServerName = at.Hostname()
		began := time.Now()
		err := client.Watch(ctx, func(a *api.Announcement) error { return t.hear(ctx, e, a, false) })
		if time.Since(began) > longestRetry {
			wait = firstRetry
		}
		if errors.Is(err, api.ErrNoWatch) {
			var a *api.Announcement
			if a, err = client.Poll(ctx); err == nil {
				err = t.hear(ctx, e, a, true)
			}
			wait = pollInterval
		}
		if err != nil {
			t.tell(ctx, func() { t.lose(e, err) })
		}
		if !clock.Sleep(ctx, wait) {
			return
		}
	}
}

// hear fails for a member of another cluster, which may have been given a dead member's address.
func (t *tracker) hear(ctx context.Context, e *endpoint, a *api.Announcement, polled bool) error {
	if a.Scope == "" || a.Name == "" {
		return errors.New("it does not say which member of which cluster it is")
	}
	if t.scope.CompareAndSwap(nil, &a.Scope); a.Scope != *t.scope.Load() {
		return fmt.Errorf("%w: it belongs to cluster %q, and this proxy to %q", errStranger, a.Scope, *t.scope.Load())
	}
	t.tell(ctx, func() {
		if !e.inTouch || e.polled != polled {
			t.log.Info("in touch with a member", "member", a.Name, "at", e.address, "polled", polled)
		}
		if e.Announcement != nil && e.Location != a.Location {
			e.starvedAt = time.Time{}
		}
		if a.Passwordless != nil {
			e.rules = *a.Passwordless
		}
		e.Announcement, e.heardAt, e.polled = a, time.Now(), polled
		e.inTouch, e.displaced, e.problem = true, false, ""
	})
	return nil
}

func (t *tracker) lose(e *endpoint, err error) {
	if e.problem == "" || errors.Is(err, errStranger) && e.problem != err.Error() {
		t.log.Warn("out of touch with a member; trying again", "at", e.address, "error", err)
	}
	e.inTouch, e.displaced, e.problem = false, e.displaced || errors.Is(err, errStranger), err.Error()
}
