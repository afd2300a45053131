package scripts

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

var (
	passFileEscaper = strings.NewReplacer(`\`, `\\`, `:`, `\:`)
	plainValue      = lazy.Regexp(`^[\w./:,-]+$`)
)

// Login writes a role's secrets into dir, and returns the variables that lead libpq to them.
func Login(dir string, role config.Role) (env []string, err error) {
	passphrase := role.Options["sslpassword"]
	if strings.ContainsAny(role.Username+role.Password+passphrase, "\r\n\x00") {
		return nil, errors.New("a password file cannot hold a line break: change postgresql.authentication")
	}
	write := func(variable, content string) error {
		path := filepath.Join(dir, strings.ToLower(variable))
		env = append(env, variable+"="+path)
		return os.WriteFile(path, []byte(content), 0o600)
	}
	err = write("PGPASSFILE", "*:*:*:"+passFileEscaper.Replace(role.Username)+":"+passFileEscaper.Replace(role.Password)+"\n")
	if err == nil && passphrase != "" {
		env = append(env, "PGSERVICE=pgbaton")
		err = write("PGSERVICEFILE", "[pgbaton]\nsslpassword="+passphrase+"\n")
	}
	return env, err
}

// Conninfo returns a connection string with no secrets. It quotes only where it
// must, since scripts written for Patroni pick it apart with cut and sed.
func Conninfo(keywords map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(keywords)) {
		switch value := keywords[key]; {
		case key == "password", key == "sslpassword":
		case plainValue().MatchString(value):
			pairs = append(pairs, key+"="+value)
		default:
			pairs = append(pairs, pgbin.Conninfo(map[string]string{key: value}))
		}
	}
	return strings.Join(pairs, " ")
}
