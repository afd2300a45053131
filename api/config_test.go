package api

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/pgbaton/pgbaton/dcs"
)

func TestConfig(t *testing.T) {
	a, _ := newPair(t)
	a.answers(t, "GET /config", 502)
	a.answers(t, `PATCH /config {"ttl":40}`, 503)
	a.answers(t, `PUT /config {"ttl":30,"pause":true,"postgresql":{"use_slots":true}}`, 200)
	a.answers(t, `PATCH /config {"pause":null,"postgresql":{"use_pg_rewind":true}}`, 200)
	client := Client{URL: a.url, Credential: SecretCredential("s")}
	const want = `{"ttl":30,"postgresql":{"use_slots":true,"use_pg_rewind":true}}`
	text, revision, err := client.Config(t.Context())
	if string(text) != want || revision != 2 || err != nil {
		t.Errorf("got %s at %d, %v", text, revision, err)
	}

	a.answers(t, "PATCH /config", 411)
	a.answers(t, "PUT /config {}", 400)
	a.answers(t, `PATCH /config {"ttl":"soon"}`, 400, "ttl", "not stored")
	a.answers(t, `PUT /config {"x":"`+strings.Repeat("x", maxConfigBytes)+`"}`, 413)
	if answer, _ := errors.AsType[*Error](client.PutConfig(t.Context(), []byte(`{"ttl":50}`), 1)); answer == nil || answer.Code != 409 {
		t.Errorf("replacing an old revision: %v", answer)
	}
	a.answers(t, "GET /config", 200, want)
	if err := client.PutConfig(t.Context(), []byte(`{"ttl":50}`), 2); err != nil {
		t.Error(err)
	}
	a.failure = dcs.ErrChanged
	a.answers(t, `PATCH /config {"ttl":40}`, 409)
	a.failure = errors.New("etcd is down")
	a.answers(t, `PUT /config {"ttl":40}`, 502, "etcd is down")
}

func TestConfigHidesSecretsFromStrangers(t *testing.T) {
	a, _ := newPair(t)
	read := func(key string, value any) string {
		a.snapshot.Stored.Config, _ = json.Marshal(map[string]any{"postgresql": map[string]any{key: value}})
		anonymous := newRequest("GET /config")
		anonymous.Header.Del("Authorization")
		return a.serve(anonymous).Body.String()
	}
	for key, value := range map[string]any{
		"password": 4711, "ssl_passphrase_command": "echo 4711", "aws_secret_access_key": "4711", "auth": "me:4711",
		"primary_conninfo": "host=h password = '4711'", "restore_command": "PGPASSWORD=4711 fetch %f",
		"archive_command": "curl -u me:4711 -T %p h", "command": "fetch --repo1-s3-key-secret 4711",
		"on_start": "notify https://me:4711@h/", "pre_promote": "sshpass -p 4711 ssh h", "before_stop": "curl -H 'Authorization: Bearer 4711' h",
		"pg_hba": []string{"host all all all ldap ldapbindpasswd=4711"}, "basebackup": []any{map[string]any{"token": "4711"}},
	} {
		masked := read(key, value)
		if strings.Contains(masked, "4711") {
			t.Errorf("a stranger sees %s", masked)
		}
		a.answers(t, "GET /config", 200, "4711")
		a.answers(t, "PUT /config "+masked, 400, "not stored")
	}
	for key, value := range map[string]any{
		"password_encryption": "scram-sha-256", "pg_hba": []string{"host all all all password"}, "ssl_key_file": "/etc/server.key",
		"restore_command": "pgbackrest --stanza=demo archive-get %f %p", "pgpass": "/tmp/pgpass",
	} {
		if got := read(key, value); got != string(a.snapshot.Stored.Config) {
			t.Errorf("%s is hidden needlessly: %s", key, got)
		}
	}
}
