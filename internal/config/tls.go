package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"sync"

	"github.com/youmark/pkcs8"
)

// A keyPair is a certificate that is taken up again whenever its files change.
type keyPair struct {
	certFile, keyFile, password string

	mu      sync.Mutex
	current *tls.Certificate
	// cert and key are the contents last tried.
	cert, key []byte
}

// get keeps to the last good pair while the files are missing or half renewed.
func (p *keyPair) get() *tls.Certificate {
	cert, certErr := readFile(p.certFile)
	key, keyErr := readFile(p.keyFile)
	p.mu.Lock()
	defer p.mu.Unlock()
	if certErr == nil && keyErr == nil && (!bytes.Equal(cert, p.cert) || !bytes.Equal(key, p.key)) {
		_ = p.take(cert, key) // a reload reports what is wrong
	}
	return p.current
}

func (p *keyPair) take(cert, key []byte) error {
	p.cert, p.key = cert, key
	key, err := decryptKey(key, p.password)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err == nil {
		p.current = &pair
	}
	return err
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

// keyPair returns nil if there is no usable pair. The key may be in the certificate's file.
func (r *reader) keyPair(cert, key, password *node) *keyPair {
	if cert == nil {
		if key != nil {
			r.fail(key, "is set without its certificate; name that too, or remove this")
		}
		return nil
	}
	key = cmp.Or(key, cert)
	certText, haveCert := r.file(cert)
	keyText, haveKey := r.file(key)
	if !haveCert || !haveKey {
		return nil
	}
	pair := &keyPair{certFile: cert.text, keyFile: key.text, password: r.text(password, "")}
	if err := pair.take(certText, keyText); err != nil {
		r.fail(cert, "%v; name a certificate and its key, as PEM files", err)
		return nil
	}
	return pair
}

// authorities returns nil, which stands for the system's, if n is absent.
func (r *reader) authorities(n *node) *x509.CertPool {
	if n == nil {
		return nil
	}
	pool := x509.NewCertPool()
	if text, ok := r.file(n); ok && !pool.AppendCertsFromPEM(text) {
		r.fail(n, "%s holds no certificate; name a PEM file", n.text)
	}
	return pool
}

func (r *reader) clientTLS(authorities, cert, key, password *node) *tls.Config {
	settings := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: r.authorities(authorities)}
	if pair := r.keyPair(cert, key, password); pair != nil {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.get(), nil }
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
		if key := n.get("keyfile"); key != nil {
			r.warn(key, "has no effect without restapi.certfile, so the API speaks plain HTTP")
		}
		return nil
	}
	pair := r.keyPair(n.get("certfile"), n.get("keyfile"), n.get("keyfile_password"))
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.get(), nil },
		ClientCAs:      r.authorities(n.get("cafile")),
		ClientAuth:     map[string]tls.ClientAuthType{"optional": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert}[verify],
		CipherSuites:   r.ciphers(n.get("ciphers")),
	}
}
