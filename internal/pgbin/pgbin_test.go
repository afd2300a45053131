package pgbin

import (
	"testing"

	"github.com/pgbaton/pgbaton/internal/config"
)

func FuzzParseControl(f *testing.F) {
	const valid = `Database system identifier: 7
Database cluster state: shut down
Latest checkpoint location: 0/28
Latest checkpoint's REDO location: 0/28
Latest checkpoint's TimeLineID: 1
Minimum recovery ending location: 0/0
Min recovery ending loc's timeline: 0
wal_level setting: replica
wal_log_hints setting: on
max_connections setting: 100
max_worker_processes setting: 8
max_wal_senders setting: 10
max_prepared_xacts setting: 0
max_locks_per_xact setting: 64
track_commit_timestamp setting: off
WAL block size: 8192
Bytes per WAL segment: 16777216
Data page checksum version: 0
`
	if control, err := parseControl(valid); err != nil || control.MaxLocksPerTransaction != 64 || !control.Clean() {
		f.Fatalf("%+v, %v", control, err)
	}
	f.Add(valid)
	f.Add(valid + "Bytes per WAL segment: 0\n")
	f.Fuzz(func(t *testing.T, output string) {
		if control, err := parseControl(output); err == nil && (control.SegmentSize == 0 || control.SystemID == "") {
			t.Fatalf("accepted %+v", control)
		}
	})
}

func TestConninfoKeepsTextAsTextAndOmitsThePassword(t *testing.T) {
	keywords, err := Keywords("postgres://u:secret@[::1]:5433/db", config.Role{Username: `o'\ host=x`, Password: "secret"})
	if err != nil || keywords["password"] != "" {
		t.Fatal(keywords, err)
	}
	got := Conninfo(map[string]string{"user": keywords["user"], "host": keywords["host"]})
	if want := `host='::1' user='o\'\\ host=x'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
