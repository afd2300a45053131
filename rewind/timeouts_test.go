package rewind

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestNoTimeoutOfTheUsersEndsARepair(t *testing.T) {
	t.Parallel()
	old := newPrimary(t, false)
	leader := old.newStandby()
	diverge(old, leader)
	limit := func(name, value string) { leader.sql("ALTER ROLE rewinder SET " + name + " = '" + value + "'") }

	limit("idle_session_timeout", "1ms") // pg_rewind's session is idle while it recovers the crashed data
	_, verdict := old.expect(Rewind, leader.source())
	if err := old.Rewind(t.Context(), leader.upstream(), leader.source(), verdict.Fork); err != nil {
		t.Errorf("idle_session_timeout: %v", err)
	}

	for name := range strings.FieldsSeq(leader.sql(`SELECT string_agg(name, ' ') FROM pg_settings WHERE name ~ '^(statement|transaction)_timeout$'`)) {
		leader.sql("ALTER ROLE rewinder RESET ALL")
		limit(name, "500ms")
		if err := old.ask(t.Context(), leader.upstream(), func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `SELECT pg_sleep(0.6)`)
			return err
		}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
