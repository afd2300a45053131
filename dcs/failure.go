package dcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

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

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
