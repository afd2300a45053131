package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

// lookupPatience is within the two seconds that Patroni gives a failsafe call.
const lookupPatience = 1500 * time.Millisecond

// SecretCredential returns the credential that a cluster secret stands for.
func SecretCredential(secret string) config.Credential {
	if secret == "" {
		return config.Credential{}
	}
	return config.Credential{Username: "pgbaton", Password: secret}
}

var errNeedsSecret = failure(http.StatusUnauthorized, "This request needs a credential: user pgbaton, with the secret "+
	"in etcd key pgbaton/secret under the cluster's prefix. pgbatonctl finds the secret by itself. "+
	"To admit callers in another way, set restapi.authentication, allowlist or verify_client.")

// admitting passes on the requests in which admit finds no fault.
func admitting(admit func(*http.Request) error) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := admit(r); err != nil {
				writeError(w, err)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// admitOperator applies each check that is configured, in Patroni's order, or with none asks for the secret.
func (s *server) admitOperator(r *http.Request) error {
	rest := s.node.Local().REST
	byAddress := len(rest.Allowlist) > 0 || rest.AllowMembers
	byCertificate := rest.TLS != nil && rest.TLS.ClientAuth != tls.NoClientCert
	byPassword := rest.Auth != config.Credential{}
	allowed := rest.Allowlist
	if rest.AllowMembers {
		allowed = slices.Concat(allowed, memberHosts(s.node.Snapshot().View, func(cluster.Member) bool { return true }))
	}
	switch {
	case byAddress && !comesFrom(r, allowed):
		return failure(http.StatusForbidden, "Access is denied: %s is not in restapi.allowlist", clientAddress(r))
	case byCertificate && (r.TLS == nil || len(r.TLS.VerifiedChains) == 0):
		return failure(http.StatusForbidden, "client certificate required: present one that restapi.cafile vouches for")
	case byPassword && !carries(r, rest.Auth):
		return failure(http.StatusUnauthorized, "This request needs the user name and password in restapi.authentication")
	case !byAddress && !byCertificate && !byPassword && !carries(r, SecretCredential(s.node.Secret())):
		return errNeedsSecret
	}
	return nil
}

// admitAgent goes by the secret, which members share however their restapi sections differ.
func (s *server) admitAgent(r *http.Request) error {
	if carries(r, SecretCredential(s.node.Secret())) {
		return nil
	}
	return errNeedsSecret
}

// admitFailsafe lets in Patroni, which does not know the secret.
func (s *server) admitFailsafe(r *http.Request) error {
	view := s.node.Snapshot().View
	hosts := memberHosts(view, func(m cluster.Member) bool { return m.Agent == nil })
	if view != nil && view.Record != nil && view.Record.Kind == cluster.UnderPatroni {
		// A leader that has lost etcd soon loses its member key too.
		hosts = append(hosts, hostOf(apiURL(view, view.Record.Leader.Name)))
	}
	if comesFrom(r, hosts) {
		return nil
	}
	return s.admitOperator(r)
}

func carries(r *http.Request, want config.Credential) bool {
	username, password, _ := r.BasicAuth()
	// Digests have one length, so the comparison does not reveal the password's.
	got, wanted := sha256.Sum256([]byte(username+":"+password)), sha256.Sum256([]byte(want.Username+":"+want.Password))
	return want != config.Credential{} && subtle.ConstantTimeCompare(got[:], wanted[:]) == 1
}

func memberHosts(view *cluster.View, include func(cluster.Member) bool) (hosts []string) {
	if view == nil {
		return nil
	}
	for _, member := range view.Members {
		if include(member) {
			hosts = append(hosts, hostOf(member.APIURL))
		}
	}
	return hosts
}

func hostOf(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

func clientAddress(r *http.Request) netip.Addr {
	client, _ := netip.ParseAddrPort(r.RemoteAddr) // the zero address matches nothing
	return client.Addr().Unmap().WithZone("")
}

// comesFrom matches a client to addresses, blocks and names. It looks the names up
// last and all at once, so that one which does not resolve delays no other.
func comesFrom(r *http.Request, hosts []string) bool {
	client := clientAddress(r)
	isClient := func(address netip.Addr) bool { return address.Unmap().WithZone("") == client }
	var names []string
	for _, host := range hosts {
		block, blockErr := netip.ParsePrefix(host)
		switch address, err := netip.ParseAddr(host); {
		case blockErr == nil && block.Contains(client), err == nil && isClient(address):
			return true
		case blockErr != nil && err != nil:
			names = append(names, host)
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), lookupPatience)
	defer cancel()
	matches := make(chan bool, len(names))
	for _, name := range names {
		go func() {
			addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
			matches <- slices.ContainsFunc(addresses, isClient)
		}()
	}
	for range names {
		if <-matches {
			return true
		}
	}
	return false
}
