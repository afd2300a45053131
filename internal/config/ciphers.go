package config

import (
	"crypto/tls"
	"slices"
	"strings"
)

// The words of OpenSSL's cipher lists that stand for every suite that is offered.
const everySuite = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH"

// suites are those of TLS 1.2 that are offered, each with OpenSSL's name and classes for it.
var suites = []struct {
	id    uint16
	words string
}{
	{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 ECDSA aECDSA AES AES128 AESGCM"},
	{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 ECDSA aECDSA AES AES256 AESGCM"},
	{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 ECDSA aECDSA CHACHA20"},
	{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AES128 AESGCM"},
	{tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AES256 AESGCM"},
	{tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"},
}

// ciphers narrows the suites by a list in OpenSSL's syntax.
func (r *reader) ciphers(n *node) []uint16 {
	terms := strings.FieldsFunc(r.text(n, "DEFAULT"), func(c rune) bool { return strings.ContainsRune(":, \n", c) })
	var chosen []uint16
	for _, suite := range suites {
		foreign := func(word string) bool { return !listed(everySuite+" "+suite.words, word) }
		wanted, banned := false, false
		for _, term := range terms {
			if !slices.ContainsFunc(strings.Split(strings.TrimLeft(term, "!-"), "+"), foreign) {
				wanted, banned = term[0] != '-', banned || term[0] == '!'
			}
		}
		if wanted && !banned {
			chosen = append(chosen, suite.id)
		}
	}
	if len(chosen) == 0 {
		r.fail(n, "names no suite that pgbaton offers; add ECDHE-RSA-AES256-GCM-SHA384, or remove the key")
	}
	return chosen
}
