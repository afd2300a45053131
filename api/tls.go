package api

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/pgbaton/pgbaton/internal/config"
)

// ClientTLS returns the settings with which a node calls other members. With
// no ctl.certfile, it presents the certificate that it serves, if that will do.
func ClientTLS(local *config.Local) *tls.Config {
	settings, served := local.Ctl.TLS, local.REST.TLS
	if settings == nil {
		settings = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if settings.GetClientCertificate != nil || served == nil {
		return settings
	}
	settings = settings.Clone()
	settings.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		// One that would be turned down is worse than none, which verify_client: optional lets pass.
		if own := asClientCertificate(served); own != nil && request.SupportsCertificate(own) == nil {
			return own, nil
		}
		return &tls.Certificate{}, nil
	}
	return settings
}

func asClientCertificate(served *tls.Config) *tls.Certificate {
	own, err := served.GetCertificate(&tls.ClientHelloInfo{})
	if err != nil {
		return nil
	}
	uses := own.Leaf.ExtKeyUsage
	if len(uses) > 0 && !slices.Contains(uses, x509.ExtKeyUsageClientAuth) && !slices.Contains(uses, x509.ExtKeyUsageAny) {
		return nil
	}
	return own
}

// CheckTLS fails if members that are configured alike could not call each other.
func CheckTLS(local *config.Local) error {
	served := local.REST.TLS
	if served == nil || served.ClientAuth != tls.RequireAndVerifyClientCert ||
		local.Ctl.TLS != nil && local.Ctl.TLS.GetClientCertificate != nil || asClientCertificate(served) != nil {
		return nil
	}
	return errors.New("restapi.verify_client is required, but restapi.certfile is only for servers, so members " +
		"could not call each other; set ctl.certfile and ctl.keyfile to a client certificate")
}
