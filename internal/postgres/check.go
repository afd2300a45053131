package postgres

import (
	"context"

	"github.com/pgbaton/pgbaton/internal/config"
)

// CheckChange says what would be wrong with a configuration, beyond what is wrong with the present one.
func (s *Server) CheckChange(context.Context, config.PostgreSQL) error { return nil }

// CheckConfig says why PostgreSQL could not start with the present configuration, if it could not.
func (s *Server) CheckConfig(context.Context) error { return nil }
