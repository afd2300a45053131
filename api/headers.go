package api

import (
	"maps"
	"net/http"

	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/version"
)

// commonHeaders go on every answer. They are built once for each reload.
type commonHeaders struct {
	of     *config.Local
	header http.Header
}

func (s *server) addHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		common, local := s.headers.Load(), s.node.Local()
		if common == nil || common.of != local {
			common = &commonHeaders{of: local, header: http.Header{"Server": {serverName(local.REST.ServerTokens)}}}
			for name, value := range local.REST.Headers {
				common.header.Set(name, value)
			}
			s.headers.Store(common)
		}
		maps.Copy(w.Header(), common.header)
		next.ServeHTTP(w, r)
	})
}

func serverName(tokens string) string {
	switch tokens {
	case "ProductOnly":
		return "pgbaton"
	case "Minimal":
		return "pgbaton/" + version.String()
	}
	return "pgbaton/" + version.String() + " Patroni/" + cluster.PatroniVersion
}
