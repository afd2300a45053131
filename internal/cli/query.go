package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

const maxSQLBytes = 64 << 20

// A serverChoice picks one member's PostgreSQL: by default the leader's.
type serverChoice struct {
	role   role
	member string
}

func (c *serverChoice) addFlags(command *cobra.Command) {
	addRoleFlag(command, &c.role)
	command.Flags().StringVarP(&c.member, "member", "m", "", "use this member")
	command.MarkFlagsMutuallyExclusive("role", "member")
}

// find prefers a member that runs, and of those the leader.
func (c serverChoice) find(s *session) (*url.URL, error) {
	var named []string
	if c.member != "" {
		c.role, named = "any", []string{c.member}
	}
	members, err := s.choose(cmp.Or(c.role, "leader"), named)
	if err != nil {
		return nil, err
	}
	members = leaderFirst(s.View, members)
	member := members[max(0, slices.IndexFunc(members, func(m *cluster.Member) bool { return m.State == cluster.StateRunning }))]
	address, err := url.Parse(member.ConnURL)
	if err != nil || address.Host == "" {
		return nil, fmt.Errorf("%s has published no usable address; check its postgresql.connect_address", member.Name)
	}
	return address, nil
}

func (a *app) dsnCommand() *cobra.Command {
	var server serverChoice
	command := &cobra.Command{
		Use:   "dsn [CLUSTER]",
		Short: "Print the host and port of a member; by default the leader",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.onCluster(func(_ context.Context, s *session, _ []string) error {
			address, err := server.find(s)
			if err == nil {
				s.say("host=%s port=%s", address.Hostname(), cmp.Or(address.Port(), "5432"))
			}
			return err
		}),
	}
	server.addFlags(command)
	return command
}

type query struct {
	server                              serverChoice
	sql, file                           string
	user, password, database, delimiter string
	askPassword                         bool
	format                              *format
	watch                               *interval
}

func (a *app) queryCommand() *cobra.Command {
	var q query
	command := &cobra.Command{
		Use:   "query [CLUSTER]",
		Short: "Run SQL on a member; by default the leader",
		Args:  cobra.MaximumNArgs(1),
		RunE:  a.onCluster(q.run),
	}
	flags := command.Flags()
	a.addSourceFlags(flags.StringVarP, "", "") // these hide the global ones, to free -c and -d
	flags.StringVarP(&q.sql, "command", "c", "", "the SQL to run")
	flags.StringVarP(&q.file, "file", "f", "", "run the SQL in this `file`; - for standard input")
	flags.StringVarP(&q.user, "username", "U", "", "the database user")
	flags.BoolVar(&q.askPassword, "password", false, "ask for the password")
	flags.StringVarP(&q.database, "dbname", "d", "", "the database")
	flags.StringVar(&q.delimiter, "delimiter", "\t", "what separates the columns of tsv")
	q.format, q.watch = addFormatFlag(command, "", "tsv"), addWatchFlags(command)
	q.server.addFlags(command)
	command.MarkFlagsOneRequired("command", "file")
	command.MarkFlagsMutuallyExclusive("command", "file")
	return command
}

func (q *query) run(ctx context.Context, s *session, _ []string) (err error) {
	if q.askPassword {
		if q.password, err = s.askPassword(); err != nil {
			return err
		}
	}
	if q.file != "" {
		text, err := s.readFile(q.file, maxSQLBytes)
		if err != nil {
			return err
		}
		q.sql = strings.TrimPrefix(string(text), "\ufeff")
	}
	return s.repeat(ctx, *q.watch, func() error {
		if err := s.refresh(ctx); err != nil {
			return err
		}
		conn, err := q.connect(ctx, s)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		return q.showLastResult(s, conn.Exec(ctx, q.sql))
	})
}

// connect takes what the flags leave out from the PG* variables and the password file, as psql does.
func (q *query) connect(ctx context.Context, s *session) (*pgconn.PgConn, error) {
	address, err := q.server.find(s)
	if err != nil {
		return nil, err
	}
	// etcd may be a moment out of date, so the server must confirm its role.
	wanted := "any"
	switch r := q.server.role; {
	case q.server.member != "" || r == "any":
	case r == "replica" || r == "standby" || s.View.Settings.Remote.On:
		wanted = "standby"
	default:
		wanted = "primary"
	}
	target := url.URL{Scheme: "postgres", Host: address.Host, Path: address.Path, RawQuery: "target_session_attrs=" + wanted}
	if q.database != "" {
		target.Path = "/" + q.database
	}
	if q.user != "" {
		target.User = url.User(q.user)
	}
	settings, err := pgconn.ParseConfig(target.String())
	if err != nil {
		return nil, err
	}
	settings.Password, settings.ConnectTimeout = cmp.Or(q.password, settings.Password), cmp.Or(settings.ConnectTimeout, 2*readTimeout)
	settings.RuntimeParams["client_encoding"] = "UTF8"
	settings.RuntimeParams["application_name"] = cmp.Or(settings.RuntimeParams["application_name"], "pgbatonctl")
	return pgconn.ConnectConfig(ctx, settings)
}

func (q *query) showLastResult(s *session, results *pgconn.MultiResultReader) error {
	var last table
	for results.NextResult() {
		result := results.ResultReader()
		fields := result.FieldDescriptions()
		last = table{delimiter: q.delimiter}
		for _, field := range fields {
			last.columns = append(last.columns, column{name: field.Name})
		}
		for result.NextRow() {
			row := make([]any, len(fields))
			for i, value := range result.Values() {
				row[i] = sqlCell(fields[i].DataTypeOID, value)
			}
			last.rows = append(last.rows, row)
		}
	}
	if err := results.Close(); err != nil || len(last.columns) == 0 {
		return err
	}
	return s.show(last, *q.format)
}

// sqlCell gives NULL, booleans and numbers their own types in json and yaml.
func sqlCell(oid uint32, text []byte) any {
	if text == nil {
		return nil
	}
	switch oid {
	case pgtype.BoolOID:
		return string(text) == "t"
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID:
		if json.Valid(text) { // NaN is not
			return json.Number(text)
		}
	}
	return string(text)
}

// readFile reads standard input for "-".
func (a *app) readFile(path string, limit int) ([]byte, error) {
	var source io.Reader = a.answers
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	text, err := io.ReadAll(io.LimitReader(source, int64(limit)+1))
	if len(text) > limit {
		err = errors.Join(err, fmt.Errorf("%s is larger than the limit of %d MiB; check that it is the right file", path, limit/mebibyte))
	}
	return text, err
}
