package scripts

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
	"github.com/pgbaton/pgbaton/internal/lazy"
	"github.com/pgbaton/pgbaton/internal/pgbin"
)

var plainValue = lazy.Regexp(`^[\w./:,-]+$`)

// Login writes a role's secrets into dir, and returns the variables that lead libpq to them.
func Login(dir string, role config.Role) (env []string, err error) {
	passphrase := role.Options["sslpassword"]
	passwords, passwordErr := pgbin.PassFile(role)
	service, serviceErr := pgbin.ServiceFile(passphrase)
	if err := cmp.Or(passwordErr, serviceErr); err != nil {
		return nil, fmt.Errorf("%w: change postgresql.authentication", err)
	}
	write := func(variable, content string) error {
		path := filepath.Join(dir, strings.ToLower(variable))
		env = append(env, variable+"="+path)
		return os.WriteFile(path, []byte(content), 0o600)
	}
	err = write("PGPASSFILE", passwords)
	if err == nil && passphrase != "" {
		env = append(env, "PGSERVICE="+pgbin.Service)
		err = write("PGSERVICEFILE", service)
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
