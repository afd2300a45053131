package dcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// hedgeDelay is how long the preferred endpoint has a request to itself.
const hedgeDelay = 40 * time.Millisecond

// A pace says how long to wait before sending a request again, from its age.
type pace func(age time.Duration) time.Duration

// urgent keeps sending for as long as an etcd election takes: a request that a
// member has forwarded to a dead leader is lost, and only a later copy lands.
func urgent(age time.Duration) time.Duration {
	return min(max(25*time.Millisecond, (age-3*time.Second)/2), time.Second)
}

func patient(age time.Duration) time.Duration { return min(max(hedgeDelay, age), time.Second) }

// A request is one try on one connection. Copies of it must be harmless.
type request[T any] func(context.Context, *grpc.ClientConn) (T, error)

// attempt makes one try on one endpoint.
func attempt[T any](ctx context.Context, e *endpoint, send request[T]) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	err = e.call(ctx, func(ctx context.Context) error {
		value, err = send(ctx, e.conn)
		return err
	})
	return value, err
}

// hedge returns the first answer from any endpoint. It tries the preferred one,
// and if that fails or is slow then all of them, again and again until ctx ends.
func hedge[T any](ctx context.Context, s *Store, wait pace, send request[T]) (T, error) {
	type answer struct {
		from  *endpoint
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer)
	start := func(endpoints []*endpoint) {
		for _, e := range endpoints {
			go func() {
				value, err := attempt(ctx, e, send)
				select {
				case answers <- answer{e, value, err}:
				case <-ctx.Done():
				}
			}()
		}
	}
	var none T
	began, failures := time.Now(), map[string]error{}
	endpoints := s.listEndpoints() // none, until SRV records are found
	start(endpoints[:min(1, len(endpoints))])
	resend, widened := time.NewTimer(hedgeDelay), false
	defer resend.Stop()
	for {
		select {
		case a := <-answers:
			if a.err == nil {
				s.prefer(a.from)
				return a.value, nil
			}
			if err := refusal(a.from.url, a.err); err != nil {
				return none, err
			}
			if !timedOut(a.err) {
				failures[a.from.url] = a.err
			}
			if !widened {
				resend.Reset(0)
			}
		case <-resend.C:
			widened = true
			start(s.listEndpoints())
			resend.Reset(wait(time.Since(began)))
		case <-ctx.Done():
			return none, s.unreachable(ctx.Err(), failures)
		}
	}
}

func timedOut(err error) bool {
	return isAny(err, context.DeadlineExceeded, context.Canceled) ||
		status.Code(err) == codes.DeadlineExceeded || status.Code(err) == codes.Canceled
}

// refusal explains an answer that no other endpoint would improve on, and is nil for any other.
func refusal(url string, err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return ErrLeaseGone
	case isAny(err, rpctypes.ErrAuthFailed, rpctypes.ErrUserEmpty, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("etcd at %s refused access: %w; check etcd3.username and etcd3.password, "+
			"and that the user may read and write the cluster's keys", url, err)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fmt.Errorf("etcd at %s is full: %w; compact and defragment it, then disarm its alarm", url, err)
	case isAny(err, rpctypes.ErrRequestTooLarge, rpctypes.ErrLeaseTTLTooLarge):
		return fmt.Errorf("etcd at %s refused the request: %w", url, err)
	}
	return nil
}

// cause strips gRPC's wrapping from an endpoint's error.
func cause(err error) string {
	if err == nil || timedOut(err) {
		return "no answer"
	}
	text := status.Convert(err).Message()
	if _, inner, ok := strings.Cut(text, "desc = "); ok {
		text = strings.Trim(inner, `"`)
	}
	text = strings.TrimPrefix(strings.TrimPrefix(text, "transport: "), "Error while dialing: ")
	for _, hint := range tlsHints {
		if strings.Contains(text, hint.sign) {
			return text + ": " + hint.remedy
		}
	}
	return text
}

// tlsHints go by text, which is all that gRPC leaves of a failed handshake.
var tlsHints = []struct{ sign, remedy string }{
	{"remote error: tls:", "etcd3.cert and etcd3.key must be a pair that etcd trusts"},
	{"signed by unknown authority", "etcd3.cacert must hold the authority that signed etcd's certificate"},
	{"x509:", "etcd's certificate must be current, and name the address used"},
	{"does not look like a TLS handshake", "etcd3.protocol must be http for an etcd without TLS"},
	{"reading server preface", "if etcd uses TLS, set etcd3.protocol to https, and etcd3.cert if it asks for one"},
}

const unreachableRemedy = "check that etcd is running and has a leader, and that the addresses and TLS settings under etcd3 are right"

func (s *Store) unreachable(ended error, failures map[string]error) error {
	var causes []string
	for _, e := range s.listEndpoints() {
		causes = append(causes, fmt.Sprintf("%s (%s)", e.url, cause(failures[e.url])))
	}
	if failure := s.srvFailure.Load(); failure != nil || len(causes) == 0 {
		causes = append(causes, fmt.Sprintf("the SRV records of %s (%s)", s.options.Etcd.SRV, cause(*cmp.Or(failure, new(error)))))
	}
	slices.Sort(causes)
	return fmt.Errorf("cannot reach etcd at %s: %w; %s", strings.Join(causes, ", "), ended, unreachableRemedy)
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
