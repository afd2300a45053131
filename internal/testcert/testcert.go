// Package testcert issues certificates for tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A Certificate comes with its key.
type Certificate struct {
	tls.Certificate
	// PEM has the certificate alone, and KeyPEM the key.
	PEM, KeyPEM []byte
}

// NewAuthority returns a certificate that can issue others.
func NewAuthority() *Certificate {
	return sign(nil, rand.Text(), &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
}

// Issue returns a certificate for an IP address. With no uses it is good for any.
func (c *Certificate) Issue(address string, uses ...x509.ExtKeyUsage) *Certificate {
	return sign(c, rand.Text(), &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(address)}, ExtKeyUsage: uses})
}

// IssueTo returns a certificate with a common name, for a client or for a server at any of the addresses or names.
func (c *Certificate) IssueTo(name string, hosts ...string) *Certificate {
	template := &x509.Certificate{
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(c, name, template)
}

// Pool trusts c alone.
func (c *Certificate) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.Leaf)
	return pool
}

func sign(issuer *Certificate, name string, template *x509.Certificate) *Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.Certificate
	}
	der := must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, &key.PublicKey, signer.PrivateKey))
	c := &Certificate{
		PEM:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
	c.Certificate = must(tls.X509KeyPair(c.PEM, c.KeyPEM))
	return c
}

// must is for calls that only a mistake in the test can fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
