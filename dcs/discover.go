package dcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	membersInterval = time.Minute
	// srvInterval is the time between look-ups, and srvRetry that after one has failed.
	srvInterval = 30 * time.Second
	srvRetry    = 2 * time.Second
)

// A source is where etcd's addresses are learnt from.
type source int

const (
	configured source = iota
	fromSRV
	advertised
	sources
)

// setEndpoints replaces what one source lists, and keeps an endpoint for each URL that any does.
func (s *Store) setEndpoints(from source, urls []string) error {
	s.endpointsMu.Lock()
	defer s.endpointsMu.Unlock()
	if s.open.Err() != nil {
		return nil
	}
	s.urls[from] = urls
	all := slices.Concat(s.urls[:]...)
	s.endpoints = slices.DeleteFunc(s.endpoints, func(e *endpoint) bool {
		gone := !slices.Contains(all, e.url)
		if gone {
			e.close()
		}
		return gone
	})
	var failures error
	for _, url := range urls {
		if slices.ContainsFunc(s.endpoints, func(e *endpoint) bool { return e.url == url }) {
			continue
		}
		e, err := dial(url, s.access)
		if failures = errors.Join(failures, err); err != nil {
			continue
		}
		s.endpoints = append(s.endpoints, e)
		select {
		case s.endpointAdded <- struct{}{}:
		default:
		}
	}
	return failures
}

// followMembers keeps endpoints for the URLs that etcd's members advertise.
func (s *Store) followMembers(ctx context.Context) {
	for ok := true; ok; ok = clock.Sleep(ctx, membersInterval) {
		list, err := hedge(ctx, s, patient, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberListResponse, error) {
			return pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
		})
		if err != nil {
			continue
		}
		var urls []string
		for _, member := range list.Members {
			if !member.IsLearner {
				urls = append(urls, member.ClientURLs...)
			}
		}
		if err := s.setEndpoints(advertised, s.usable(urls)); err != nil {
			s.options.Log.Warn("cannot use an address that etcd advertises", "error", err)
		}
	}
}

// usable rules out advertised URLs that drop TLS, and loopback ones from a
// remote etcd: on this host they could lead to a different etcd cluster.
func (s *Store) usable(urls []string) []string {
	s.endpointsMu.Lock()
	defer s.endpointsMu.Unlock()
	given := slices.Concat(s.urls[configured], s.urls[fromSRV])
	return slices.DeleteFunc(urls, func(url string) bool {
		return !isTLS(url) && (s.options.Etcd.TLS != nil || slices.ContainsFunc(given, isTLS)) ||
			thisHost(url) && !slices.ContainsFunc(given, thisHost)
	})
}

func isTLS(url string) bool { return strings.HasPrefix(url, "https://") }

func thisHost(url string) bool {
	_, address, _ := strings.Cut(url, "://")
	return slices.ContainsFunc([]string{"127.", "localhost:", "[::1]", "0.0.0.0:", "[::]"},
		func(prefix string) bool { return strings.HasPrefix(address, prefix) })
}

// followSRV keeps endpoints for what the SRV records last listed.
func (s *Store) followSRV() {
	for wait := time.Duration(0); clock.Sleep(s.open, wait); {
		urls, err := s.lookUpSRV()
		if err == nil {
			err = s.setEndpoints(fromSRV, urls)
		}
		if wait = srvInterval; err == nil {
			s.srvFailure.Store(nil)
		} else {
			s.srvFailure.Store(&err)
			wait = srvRetry
		}
	}
}

// srvForms are the kinds of record, best first. Those of servers give the port
// that members use among themselves, so clients take the usual one instead.
var srvForms = []struct {
	service, scheme string
	port            uint16
}{
	{"etcd-client-ssl", "https", 0}, {"etcd-client", "http", 0},
	{"etcd-ssl", "https", 0}, {"etcd", "http", 0},
	{"etcd-server-ssl", "https", 2379}, {"etcd-server", "http", 2379},
}

func (s *Store) lookUpSRV() (urls []string, err error) {
	etcd := s.options.Etcd
	var missing []string
	for _, form := range srvForms {
		if etcd.TLS != nil && form.scheme != "https" {
			continue // DNS is not to decide that the password goes in the clear
		}
		service := strings.TrimSuffix(form.service+"-"+etcd.SRVSuffix, "-")
		_, records, err := s.options.Resolver.LookupSRV(s.open, service, "tcp", etcd.SRV)
		for _, record := range records {
			if host := strings.TrimSuffix(record.Target, "."); host != "" {
				urls = append(urls, form.scheme+"://"+net.JoinHostPort(host, strconv.Itoa(int(cmp.Or(form.port, record.Port)))))
			}
		}
		if len(urls) > 0 {
			return urls, nil
		}
		if failure, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !failure.IsNotFound) {
			return nil, err
		}
		missing = append(missing, "_"+service+"._tcp."+etcd.SRV)
	}
	return nil, fmt.Errorf("there is no %s, nor any other form: check etcd3.srv and etcd3.srv_suffix", missing[0])
}
