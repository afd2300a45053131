package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/spf13/cobra"
)

const maxSQLBytes = 64 << 20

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
