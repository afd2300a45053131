package relay

import (
	"bytes"
	"encoding/binary"

	"github.com/jackc/pgx/v5/pgproto3"
)

// A greeting is the kind of packet with which a client begins.
type greeting uint8

const (
	incomplete greeting = iota
	malformed
	startup
	cancelRequest
	sslRequest
	gssRequest
	directTLS
)

const (
	cancelCode = 80877102
	sslCode    = 80877103
	gssCode    = 80877104
	// longestGreeting is PostgreSQL's limit, with the length word.
	longestGreeting = 10004

	declined = 'N'

	tooManyConnections   = "53300"
	cannotConnectNow     = "57P03"
	invalidAuthorization = "28000"
	protocolViolation    = "08P01"
)

// parseGreeting returns the kind and length of the packet that data begins with.
func parseGreeting(data []byte) (greeting, int) {
	if len(data) > 0 && data[0] == tlsHandshake {
		return directTLS, len(data)
	}
	if len(data) < 4 {
		return incomplete, 0
	}
	length := binary.BigEndian.Uint32(data)
	if length < 8 || length > longestGreeting {
		return malformed, 0
	}
	if len(data) < int(length) {
		return incomplete, 0
	}
	switch binary.BigEndian.Uint32(data[4:]) {
	case cancelCode:
		return cancelRequest, int(length)
	case sslCode:
		return sslRequest, int(length)
	case gssCode:
		return gssRequest, int(length)
	}
	return startup, int(length)
}

func (g greeting) negotiates() bool { return g == sslRequest || g == gssRequest }
func (g greeting) encrypts() bool   { return g.negotiates() || g == directTLS }

func fatal(code, message, hint string) []byte {
	response := pgproto3.ErrorResponse{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: code, Message: "pgbaton proxy: " + message, Hint: hint}
	packet, _ := response.Encode(nil) // fails only for a gigabyte
	return packet
}

// saysNotNow reports whether a server's first answer is that it is starting or shutting down.
func saysNotNow(answer []byte) bool {
	return answer[0] == 'E' && bytes.Contains(answer, []byte("\x00C"+cannotConnectNow+"\x00"))
}

const (
	tlsAlert       = 21
	tlsHandshake   = 22
	tlsData        = 23
	tlsHeaderBytes = 5
	// tlsSealedAlertBytes is the size of an alert in TLS 1.3. PostgreSQL's shortest message is longer.
	tlsSealedAlertBytes = 24
)

// A recordScanner follows the framing of one direction of a TLS stream.
type recordScanner struct {
	header []byte
	skip   int
	// sealed says that an encrypted record has begun.
	sealed bool
}

func (r *recordScanner) scan(data []byte) {
	for len(data) > 0 && !r.sealed {
		if r.skip > 0 {
			n := min(r.skip, len(data))
			r.skip, data = r.skip-n, data[n:]
			continue
		}
		r.header, data = append(r.header, data[0]), data[1:]
		r.sealed = r.header[0] == tlsData
		if len(r.header) == tlsHeaderBytes {
			r.skip, r.header = int(binary.BigEndian.Uint16(r.header[3:])), r.header[:0]
		}
	}
}

func isTLSGoodbye(data []byte) bool { return data[0] == tlsAlert || len(data) == tlsSealedAlertBytes }
