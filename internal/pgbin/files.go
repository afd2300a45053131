package pgbin

import (
	"errors"
	"strings"

	"github.com/pgbaton/pgbaton/internal/config"
)

var (
	settingEscaper  = strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`, "\r", `\r`)
	passFileEscaper = strings.NewReplacer(`\`, `\\`, `:`, `\:`)
)

// Quote makes a literal for a configuration file or, after an E, for SQL.
func Quote(value string) string { return "'" + settingEscaper.Replace(value) + "'" }

// PassFile returns a password file for a role. It names no host, so that it stays the same in a failover.
func PassFile(role config.Role) (string, error) {
	return oneLine("*:*:*:" + passFileEscaper.Replace(role.Username) + ":" + passFileEscaper.Replace(role.Password))
}

// Service names the one section of a ServiceFile.
const Service = "pgbaton"

// ServiceFile holds a key's passphrase, for which libpq has no variable.
func ServiceFile(passphrase string) (string, error) {
	line, err := oneLine("sslpassword=" + passphrase)
	return "[" + Service + "]\n" + line, err
}

func oneLine(text string) (string, error) {
	if strings.ContainsAny(text, "\r\n\x00") {
		return "", errors.New("a password file cannot hold a line break")
	}
	return text + "\n", nil
}
