package dcs

import (
	"context"
	"time"

	"google.golang.org/grpc"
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
