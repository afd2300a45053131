package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgbaton/pgbaton/e2e/lab"
	"github.com/pgbaton/pgbaton/internal/testcert"
)

// overHTTPS returns the certificate that the node served, or an error unless it gave the status wanted.
func (s *story) overHTTPS(settings *tls.Config, node *lab.Host, method, path, body string, want int) (served string, err error) {
	request, err := http.NewRequestWithContext(s.ctx, method, "https://"+node.IP+":8008"+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.URL.User = s.credential
	client := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: s.Dial, TLSClientConfig: settings, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	answer, err := io.ReadAll(response.Body)
	return string(response.TLS.PeerCertificates[0].Raw), errors.Join(err, response.Body.Close(),
		require(response.StatusCode == want, "%s answers %s with %d, not %d: %s", node, path, response.StatusCode, want, answer))
}

func TestRESTIsSecuredNodeByNodeAndFailsOverOnTLS(t *testing.T) {
	s, primary := begin(t, lab.Options{Nodes: 2})
	standby, began := s.Others(primary)[0], time.Now()
	authority := testcert.NewAuthority()
	operator := &tls.Config{RootCAs: authority.Pool(), Certificates: []tls.Certificate{authority.Issue(s.Clients.IP).Certificate}}
	const password = "rest-4c8hj2"
	certFile, keyFile, caFile := filepath.Join(s.Home, "rest.crt"), filepath.Join(s.Home, "rest.key"), filepath.Join(s.Home, "ca.crt")
	issue := func(node *lab.Host) {
		t.Helper()
		own := authority.Issue(node.IP)
		for path, text := range map[string][]byte{certFile: own.PEM, keyFile: own.KeyPEM, caFile: authority.PEM} {
			s.must(os.WriteFile(node.Path(path), text, 0o644))
		}
	}
	passes := func(node *lab.Host, path string) (served string) {
		t.Helper()
		s.eventually(func() (err error) {
			served, err = s.overHTTPS(operator, node, http.MethodGet, path, "", http.StatusOK)
			return err
		})
		return served
	}
	// The allowlist leaves out the members, and they have no ctl.certfile.
	secure := func(node *lab.Host) {
		t.Helper()
		issue(node)
		s.configure(node, lab.Settings{
			"restapi.certfile": certFile, "restapi.keyfile": keyFile, "restapi.cafile": caFile, "restapi.verify_client": "required",
			"restapi.allowlist": []string{s.Clients.IP}, "restapi.authentication.username": "admin", "restapi.authentication.password": password,
		})
		s.must(node.Signal(syscall.SIGHUP, lab.Agent))
		passes(node, "/health")
	}

	secure(primary)
	s.logs(standby, began, "certificate cannot be verified")
	s.throughout(pastFailover, func() error { return standby.Check(s.ctx, "/replica") })
	secure(standby)

	_, err := s.overHTTPS(&tls.Config{RootCAs: authority.Pool()}, primary, http.MethodGet, "/primary", "", http.StatusOK)
	s.must(require(err != nil, "a client with no certificate is served"))
	_, err = s.overHTTPS(operator, primary, http.MethodPost, "/reload", "", http.StatusUnauthorized)
	s.must(err)
	s.credential = url.UserPassword("admin", password)

	old := passes(primary, "/primary")
	issue(primary)
	s.eventually(func() error {
		return require(passes(primary, "/primary") != old, "the renewed certificate is not served")
	})
	s.same("the writer", s.acknowledged(), primary)
	s.undisturbed(primary)

	// The agent that comes back has no stream from before.
	s.must(primary.AvoidEtcdLead(s.ctx))
	s.must(primary.Lose(s.ctx))
	s.same("the successor", s.successorOf(primary), standby)
	s.must(primary.Mend(s.ctx))
	passes(primary, "/quorum?lag=16MB")
	_, err = s.overHTTPS(operator, primary, http.MethodPost, "/failover", fmt.Sprintf(`{"candidate":%q}`, primary.Name), http.StatusOK)
	s.must(err)

	for _, node := range s.Nodes {
		s.configure(node, nil)
		_, err = s.overHTTPS(operator, node, http.MethodPost, "/reload", "", http.StatusAccepted)
		s.must(err)
	}
	s.same("the primary", s.end(), primary)
	s.neverLogged(password)
}
