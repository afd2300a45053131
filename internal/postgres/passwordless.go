package postgres

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgstate"
)

// The view shows the files, which are the rules in force only if they are sound and
// have not changed since they were loaded. It has file_name from PostgreSQL 16 on.
const hostRulesQuery = `
select coalesce(address, ''), coalesce(netmask, ''), coalesce(auth_method, ''), type is null and error is not null,
	coalesce((pg_stat_file(coalesce(to_jsonb(r) ->> 'file_name', current_setting('hba_file')), true)).modification > pg_conf_load_time(), true),
	current_setting('hba_file')
from pg_hba_file_rules r`

// An accessCheck reads pg_hba.conf once for each time that the server loads it.
type accessCheck struct {
	loadedAt, failedAt time.Time
	access             *pgstate.Access
	// text is the file that gave access, if that includes no other.
	text []byte
}

var includes = lazy.Regexp(`(?m)^[^#\n]*(include|@)`)

// accessRetry keeps an unreadable file from filling the server's log.
const accessRetry = 10 * time.Second

func (c *accessCheck) look(ctx context.Context, conn *pgx.Conn, loadedAt time.Time, path string) *pgstate.Access {
	if loadedAt.Equal(c.loadedAt) {
		return c.access
	}
	// A failover reloads several times, and should not wait for the same answer each time.
	text, _ := os.ReadFile(path) // the query reports a failure
	if c.text != nil && bytes.Equal(text, c.text) {
		c.loadedAt = loadedAt
		return c.access
	}
	c.text = nil
	if time.Since(c.failedAt) < accessRetry {
		return nil
	}
	var (
		access                       pgstate.Access
		address, mask, method, file  string
		bad, newer, anyBad, anyNewer bool
	)
	rows, _ := conn.Query(ctx, hostRulesQuery) // ForEachRow reports the error.
	_, err := pgx.ForEachRow(rows, []any{&address, &mask, &method, &bad, &newer, &file}, func() error {
		anyBad, anyNewer = anyBad || bad, anyNewer || newer
		if address != "" && (method == "trust" || method == "ident") {
			access.Passwordless = append(access.Passwordless, hostRule(address, mask, method == "ident"))
		}
		return nil
	})
	switch {
	case err != nil:
		if !conn.IsClosed() {
			c.failedAt = time.Now()
		}
		return nil
	case anyNewer:
		c.access = nil
	case !anyBad: // Otherwise the server has kept the rules that it had.
		if c.access = &access; !includes().Match(text) && file == path {
			c.text = text
		}
	}
	c.loadedAt = loadedAt
	return c.access
}

func hostRule(address, mask string, ident bool) pgstate.HostRule {
	base, baseErr := netip.ParseAddr(address)
	bits, maskErr := netip.ParseAddr(mask)
	if ones, size := net.IPMask(bits.AsSlice()).Size(); baseErr == nil && maskErr == nil && size != 0 {
		return pgstate.HostRule{Network: netip.PrefixFrom(base, ones).Masked(), Ident: ident}
	}
	return pgstate.HostRule{Word: address, Ident: ident}
}
