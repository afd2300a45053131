package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/youmark/pkcs8"
)

// A keyPair is a certificate that is read again whenever its files change.
type keyPair struct {
	certFile, keyFile, password string

	mu      sync.Mutex
	current *tls.Certificate
	stamp   string
}

// get keeps to the last good pair while the files are half renewed.
func (p *keyPair) get() (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var stamp string
	for _, file := range []string{p.certFile, p.keyFile} {
		if info, err := os.Stat(file); err == nil {
			stamp += fmt.Sprint(info.ModTime(), info.Size())
		}
	}
	if p.current == nil || stamp != p.stamp {
		pair, err := p.read()
		if err == nil {
			p.current = &pair
		} else if p.current == nil {
			return nil, err
		}
		p.stamp = stamp
	}
	return p.current, nil
}

func (p *keyPair) read() (tls.Certificate, error) {
	cert, certErr := readFile(p.certFile)
	key, err := readFile(p.keyFile)
	if err = cmp.Or(certErr, err); err == nil {
		key, err = decryptKey(key, p.password)
	}
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

var errKeyPassword = errors.New("the key is encrypted, and keyfile_password does not open it")

//nolint:staticcheck // OpenSSL's traditional encryption is weak, but such keys are in use
func decryptKey(file []byte, password string) ([]byte, error) {
	for block, rest := pem.Decode(file); block != nil; block, rest = pem.Decode(rest) {
		var der []byte
		var err error
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY":
			var key any
			if key, err = pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password)); err == nil {
				der, err = x509.MarshalPKCS8PrivateKey(key)
			}
		case x509.IsEncryptedPEMBlock(block):
			der, err = x509.DecryptPEMBlock(block, []byte(password))
		default:
			continue
		}
		if err != nil {
			return nil, errKeyPassword
		}
		return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
	}
	return file, nil
}

// keyPair returns nil if neither file is named. The key may be in the certificate's file.
func (r *reader) keyPair(cert, key, password *node) *keyPair {
	at := cmp.Or(cert, key)
	if at == nil {
		return nil
	}
	pair := &keyPair{certFile: r.text(cert, ""), password: r.text(password, "")}
	pair.keyFile = r.text(key, pair.certFile)
	if _, err := pair.get(); err != nil {
		r.fail(at, "%v; name a certificate and its key, as PEM files that this user can read", err)
	}
	return pair
}

// authorities returns nil, which stands for the system's, if n is absent.
func (r *reader) authorities(n *node) *x509.CertPool {
	if n == nil {
		return nil
	}
	pool := x509.NewCertPool()
	if text, err := readFile(r.text(n, "")); err != nil {
		r.fail(n, "%v; name a PEM file that this user can read", err)
	} else if !pool.AppendCertsFromPEM(text) {
		r.fail(n, "%s holds no certificate; name a PEM file", n.text)
	}
	return pool
}

func (r *reader) clientTLS(authorities, cert, key, password *node) *tls.Config {
	settings := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: r.authorities(authorities)}
	if pair := r.keyPair(cert, key, password); pair != nil {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.get() }
	}
	return settings
}

// serverTLS reads the restapi section, and returns nil for plain HTTP.
func (r *reader) serverTLS(n *node) *tls.Config {
	verify := r.choice(n.get("verify_client"), "none", "optional", "required")
	if verify != "none" && (n.get("certfile") == nil || n.get("cafile") == nil) {
		r.fail(n.get("verify_client"), "needs restapi.certfile and restapi.cafile; set them, or set this to none")
	}
	if n.get("certfile") == nil {
		return nil
	}
	pair := r.keyPair(n.get("certfile"), n.get("keyfile"), n.get("keyfile_password"))
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.get() },
		ClientCAs:      r.authorities(n.get("cafile")),
		ClientAuth:     map[string]tls.ClientAuthType{"optional": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert}[verify],
		CipherSuites:   r.ciphers(n.get("ciphers")),
	}
}

// openSSLSuites are the suites of TLS 1.2 that are offered, by OpenSSL's names.
var openSSLSuites = map[string]uint16{
	"ECDHE-ECDSA-AES128-GCM-SHA256": tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-ECDSA-AES256-GCM-SHA384": tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-ECDSA-CHACHA20-POLY1305": tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
	"ECDHE-RSA-AES128-GCM-SHA256":   tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	"ECDHE-RSA-AES256-GCM-SHA384":   tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	"ECDHE-RSA-CHACHA20-POLY1305":   tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
}

// ciphers narrows the suites to those that a list names. A class such as HIGH stands for them all.
func (r *reader) ciphers(n *node) []uint16 {
	words := strings.FieldsFunc(r.text(n, "DEFAULT"), func(c rune) bool { return strings.ContainsRune(":, ", c) })
	var suites []uint16
	for name, suite := range openSSLSuites {
		class := func(word string) bool { return !strings.ContainsAny(word, "!-@") }
		if (slices.Contains(words, name) || slices.ContainsFunc(words, class)) && !slices.Contains(words, "!"+name) {
			suites = append(suites, suite)
		}
	}
	if len(suites) == 0 {
		r.fail(n, "names no suite that pgbaton offers; add ECDHE-RSA-AES256-GCM-SHA384, or remove the key")
	}
	return suites
}
