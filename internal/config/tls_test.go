package config

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"

	"github.com/pgbaton/pgbaton/internal/testcert"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// certify returns a certificate for the loopback address, its authority, and its key in each form, encrypted with "open".
func certify(t *testing.T) map[string]string {
	authority := testcert.NewAuthority()
	issued := authority.Issue("127.0.0.1")
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	der := must(x509.MarshalECPrivateKey(issued.PrivateKey.(*ecdsa.PrivateKey)))
	files := map[string]string{
		"ca": string(authority.PEM), "cert": string(issued.PEM), "plain": encode("EC PRIVATE KEY", der),
		"pkcs8": encode("ENCRYPTED PRIVATE KEY", must(pkcs8.MarshalPrivateKey(issued.PrivateKey, []byte("open"), nil))),
		//nolint:staticcheck // such keys are in use
		"traditional": string(pem.EncodeToMemory(must(x509.EncryptPEMBlock(rand.Reader, "EC PRIVATE KEY", der, []byte("open"), x509.PEMCipherAES256)))),
	}
	files["both"] = files["cert"] + files["pkcs8"]
	return files
}

// loadTLS loads the example with more restapi keys and sections, in which @ stands for dir.
func loadTLS(t *testing.T, dir, keys string) (*Local, error) {
	return loadExample(t, ":8008", ":8008\n  "+strings.ReplaceAll(keys, "@", dir+"/"))
}

func handshake(t *testing.T, server, client *tls.Config) (tls.ConnectionState, error) {
	listener := must(tls.Listen("tcp", "127.0.0.1:0", server))
	defer func() { _ = listener.Close() }()
	served := make(chan error)
	go func() {
		conn := must(listener.Accept())
		defer func() { _ = conn.Close() }()
		served <- conn.(*tls.Conn).HandshakeContext(t.Context())
	}()
	client = client.Clone()
	client.ServerName = "127.0.0.1"
	conn := tls.Client(must(net.Dial("tcp", listener.Addr().String())), client)
	defer func() { _ = conn.Close() }()
	err := errors.Join(conn.HandshakeContext(t.Context()), <-served)
	return conn.ConnectionState(), err
}

func TestKeysInEachForm(t *testing.T) {
	dir := writeFiles(t, certify(t))
	for _, pair := range []string{"@cert\n  keyfile: @plain", "@cert\n  keyfile: @pkcs8", "@cert\n  keyfile: @traditional", "@both"} {
		keys := "certfile: " + pair + "\n  keyfile_password: open"
		l, err := loadTLS(t, dir, keys+"\n  cafile: @ca\n  verify_client: required\nctl:\n  "+keys)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := handshake(t, l.REST.TLS, l.Ctl.TLS); err != nil || !strings.HasPrefix(l.REST.URL, "https://") {
			t.Errorf("%s at %s: %v", pair, l.REST.URL, err)
		}
		if _, err := handshake(t, l.REST.TLS, &tls.Config{RootCAs: l.Ctl.TLS.RootCAs}); err == nil {
			t.Error("a client with no certificate got in")
		}
		_, err = loadTLS(t, dir, "certfile: "+pair+"\n  keyfile_password: hunter2")
		if (err == nil) != strings.HasSuffix(pair, "plain") || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s with a wrong password: %v", pair, err)
		}
	}
}

func TestRenewalKeepsTheLastGoodPair(t *testing.T) {
	first, renewed := certify(t), certify(t)
	dir := writeFiles(t, first)
	l := must(loadTLS(t, dir, "certfile: @cert\n  keyfile: @plain\nctl: {insecure: true}"))
	write := func(name string) error { return os.WriteFile(filepath.Join(dir, name), []byte(renewed[name]), 0o600) }
	serves := func(step error, files map[string]string) {
		t.Helper()
		state, err := handshake(t, l.REST.TLS, l.Ctl.TLS)
		if err = errors.Join(step, err); err != nil {
			t.Fatal(err)
		}
		same(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: state.PeerCertificates[0].Raw})), files["cert"])
	}
	serves(nil, first)
	serves(write("cert"), first)
	serves(os.Remove(filepath.Join(dir, "plain")), first)
	serves(write("plain"), renewed)
}

func TestEtcdTLS(t *testing.T) {
	dir := writeFiles(t, certify(t))
	server := must(loadTLS(t, dir, "certfile: @cert\n  keyfile: @plain\n  cafile: @ca\n  verify_client: required"))
	environ := []string{"PATRONI_ETCD3_HOST=member", "PATRONI_ETCD3_CACERT=" + dir + "/ca", "PATRONI_ETCD3_CERT=" + dir + "/cert", "PATRONI_ETCD3_KEY=" + dir + "/plain"}
	if _, err := LoadClient("", environ); err == nil {
		t.Error("certificates were taken for plain HTTP")
	}
	l := must(LoadClient("", append(environ, "PATRONI_ETCD3_PROTOCOL=https")))
	if _, err := handshake(t, server.REST.TLS, l.Etcd.TLS); err != nil {
		t.Error(err)
	}
}

func TestCiphers(t *testing.T) {
	for list, want := range map[string]int{
		"HIGH:!aNULL:!MD5:@STRENGTH": 6, "ECDHE-RSA-AES256-GCM-SHA384:TLS_AES_256_GCM_SHA384": 1, "EECDH+AESGCM:EDH+AESGCM": 4,
		"!AES128:ALL": 4, "ALL:-aRSA:CHACHA20": 4, "DHE-RSA-AES256-SHA": 0, "RSA": 0,
	} {
		var r reader
		if got := r.ciphers(&node{scalar: list, text: list}); len(got) != want || (r.err() != nil) != (want == 0) {
			t.Errorf("%s: %d suites, want %d; %v", list, len(got), want, r.err())
		}
	}
	l := must(loadTLS(t, writeFiles(t, certify(t)), "certfile: @cert\n  keyfile: @plain\n  cafile: @ca\n  ciphers: AES256"))
	l.Ctl.TLS.MaxVersion = tls.VersionTLS12
	same(t, must(handshake(t, l.REST.TLS, l.Ctl.TLS)).CipherSuite, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384)
}
