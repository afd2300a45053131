package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestPgBouncer(t *testing.T) {
	l, err := loadExample(t, "name: pg-1", "name: pg-1\npgbouncer: {addresses: 'B:7000, a, a:6432', username: u, routes: ['::1']}",
		"PATRONI_PGBOUNCER_PASSWORD=0123", "PATRONI_PGBOUNCER_DATABASES=shop, crm")
	if err != nil {
		t.Fatal(err)
	}
	want := PgBouncer{Addresses: []string{"a:6432", "b:7000"}, Auth: Credential{"u", "0123"},
		Databases: []string{"crm", "shop"}, PauseTimeout: defaultPauseTimeout, Routes: []string{"[::1]:5432"}}
	if !reflect.DeepEqual(l.PgBouncer, want) {
		t.Errorf("got %+v", l.PgBouncer)
	}
	for keys, mistake := range map[string]string{
		"username: u":                                       "pgbouncer.addresses is missing",
		"addresses: a":                                      "pgbouncer.username is missing",
		"addresses: 'a:99999', username: u":                 "not a valid address",
		"addresses: '0.0.0.0', username: u":                 "nobody can connect",
		"addresses: a, username: u, pause_timeout: 1min":    "at most 30 seconds",
		"addresses: a, username: u, databases: ['*']":       "leave it out",
		"addresses: a, username: u, tls: off, cacert: x":    "pgbouncer.tls is off",
		"addresses: a, username: u, password_file: missing": "name a file",
	} {
		if _, err := loadExample(t, "name: pg-1", "name: pg-1\npgbouncer: {"+keys+"}"); err == nil || !strings.Contains(err.Error(), mistake) {
			t.Errorf("%s: got %v, want %q", keys, err, mistake)
		}
	}
}
