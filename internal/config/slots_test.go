package config

import (
	"testing"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

func TestLogicalSlotsForceFeedback(t *testing.T) {
	const off = `"postgresql": {"parameters": {"hot_standby_feedback": "off"}, "parameters_replica": {"hot_standby_feedback": "off"}}`
	for _, c := range []struct {
		slot     string
		priority int
		want     string
	}{
		{`{"database": "d", "plugin": "p"}`, 1, "on"},
		{`{"database": "d", "plugin": "p"}`, 0, "off"},
		{`{"type": "physical"}`, 1, "off"},
	} {
		d, err := ParseDynamic([]byte(`{` + off + `, "slots": {"s": ` + c.slot + `}}`))
		if err != nil {
			t.Fatal(err)
		}
		local := Local{Tags: cluster.Tags{FailoverPriority: c.priority}}
		if got := local.PostgreSQL(d).ForRole(cluster.RoleReplica).Parameters["hot_standby_feedback"]; got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
