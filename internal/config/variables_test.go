package config

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

func TestListsAndMapsInVariables(t *testing.T) {
	for text, want := range map[string]string{
		"a:1,b": "a:1 b:2379", "'a:1', \"b:2\"": "a:1 b:2", "[a:1]": "a:1", "[10.0.0.1]": "10.0.0.1:2379", "- a:1\n- b:2": "a:1 b:2",
		"[::1]:1,[::2]": "[::1]:1 [::2]:2379", "['[::1]:1']": "[::1]:1",
	} {
		l, err := LoadClient("", []string{"PATRONI_ETCD3_HOSTS=" + text})
		if err != nil || strings.ReplaceAll(strings.Join(l.Etcd.Endpoints, " "), "http://", "") != want {
			t.Errorf("%q: got %+v, %v", text, l, err)
		}
	}
	l, err := loadExample(t, "", "", "PATRONI_LOG_TYPE=json", "PATRONI_LOG_FORMAT=message, {levelname: level}", "PATRONI_LOG_MODE=0640",
		"PATRONI_LOG_LOGGERS=patroni.api: DEBUG, urllib3: error", "PATRONI_LOG_STATIC_FIELDS={app: db}", "PATRONI_LOGLEVEL=ERROR", "PATRONI_LOG_LEVEL=warning",
		"PATRONI_RESTAPI_ALLOWLIST=[::1, 10.0.0.0/8]", "PATRONI_RESTAPI_HTTP_EXTRA_HEADERS=X-A: b", "PATRONI_POSTGRESQL_BIN_PG_REWIND=r",
		"PATRONI_SUPERUSER_PASWORD=x", "PATRONI_KUBERNETES_POD_IP=x")
	if err != nil {
		t.Fatal(err)
	}
	same(t, l.Log.Fields, []LogField{{"message", "message"}, {"levelname", "level"}}, l.Log.Level, "WARN", int(l.Log.File.Mode), 0o640,
		l.Log.Loggers, map[string]string{"patroni.api": "DEBUG", "urllib3": "ERROR"}, l.Log.StaticFields["app"], json.RawMessage(`"db"`),
		l.REST.Allowlist, []string{"::1", "10.0.0.0/8"}, l.REST.Headers, map[string]string{"X-A": "b"}, l.PostgreSQL(nil).BinNames["pg_rewind"], "r",
		l.Warnings, []string{"PATRONI_SUPERUSER_PASWORD: unknown variable, ignored; did you mean PATRONI_SUPERUSER_PASSWORD?"})
	for _, bad := range []string{"PATRONI_LOG_LOGGERS=patroni:DEBUG", "PATRONI_LOG_LOGGERS={a", "PATRONI_CONSUL_HOST=h"} {
		if _, err := loadExample(t, "", "", bad); err == nil || !strings.HasPrefix(err.Error(), strings.Split(bad, "=")[0]) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestWherePasswordsComeFrom(t *testing.T) {
	dir := writeFiles(t, map[string]string{"good": "\ufeff from file \r\n", "empty": "\n", "two": "a\nb\n"})
	const inline, variable = "password: change-me}", "PATRONI_SUPERUSER_PASSWORD"
	file := func(name string) string { return "password_file: " + filepath.Join(dir, name) + "}" }
	for _, c := range []struct {
		key     string
		environ []string
		want    string
	}{
		{file("good"), nil, " from file "},
		{file("absent"), []string{variable + "=variable"}, "variable"},
		{inline, []string{variable + "_FILE=" + dir + "/good"}, " from file "},
		{inline, []string{variable + "_FILE=" + dir + "/good", variable + "=variable"}, ""},
		{file("absent"), nil, ""}, {file("empty"), nil, ""}, {file("two"), nil, ""},
	} {
		var got string
		l, err := loadExample(t, inline, c.key, c.environ...)
		if err == nil {
			got = l.PostgreSQL(nil).Superuser.Password
		}
		if got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s %v: got %q, %v", c.key, c.environ, got, err)
		}
	}
}

func TestAClientDoesWithoutTheAgentsSecrets(t *testing.T) {
	const text = `PATRONI_CONFIGURATION=
etcd3: {host: h}
log: {level: LOUD}
restapi: {certfile: /absent/1, keyfile: /absent/2, cafile: /absent/ca, authentication: {username: u, password_file: /absent/rest}}
ctl: {certfile: /absent/cert, keyfile: /absent/key}
postgresql: {authentication: {superuser: {password_file: /absent/3}}}`
	l, err := LoadClient("", []string{text})
	if err != nil {
		t.Fatal(err)
	}
	same(t, l.Ctl.Auth, Credential{}, l.Ctl.TLS.GetClientCertificate == nil, true, strings.Count(l.Ctl.Unreadable.Error(), "/absent/"), 4)
	if l.Ctl.TLS.RootCAs == nil || l.Ctl.TLS.InsecureSkipVerify {
		t.Error("without its cafile, the client trusts more")
	}
}
