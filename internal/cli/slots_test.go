package cli

import (
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

func publishing(slots ...string) string {
	return `"xlog_location":17825793,"pgbaton":{"doing":"well","settled":true,"outlook":{"successors":"pg3","lossless":true},
		"subscriptions":[{"name":"prices","database":"shop","safe":true}],"logical_slots":{"slots":[` + strings.Join(slots, ",") + `]}}`
}

func readySlot(name string, restart int) string {
	return fmt.Sprintf(`{"name":%q,"database":"shop","plugin":"pgoutput","two_phase":true,"state":"ready","confirmed_flush_lsn":256,"restart_lsn":%d}`, name, restart)
}

func TestSlots(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(manual), "## slots\n\n```text\n")
	example, _, _ = strings.Cut(example, "```")
	if example == "" {
		t.Fatal("the manual has no example of slots")
	}
	f := newFixture(t)
	f.put("leader", "pg1")
	f.member("pg1", ourLeader, httptest.NewServer)
	f.try(
		trial{args: "slots demo", want: "No logical slot or subscription"},
		trial{args: "slots demo -f json", want: `{"slots": [], "subscriptions": []}`},
		trial{args: "slots other", want: "has no members", code: 1},
		trial{args: "__complete slots d", want: "demo\n:4\n"},
	)
	f.member("pg1", publishing(readySlot("orders", mebibyte+1)), httptest.NewServer)
	f.member("pg2", publishing(readySlot("orders", 1)), httptest.NewServer)
	f.member("pg3", ourStandby, httptest.NewServer)
	f.try(
		trial{args: "slots demo", want: example},
		trial{args: "slots demo -f tsv", want: "demo\tslot\torders\tshop\tpg2\tready\tpgoutput\tTrue\t0/100\t17825792\tFalse\t\t\n"},
		trial{args: "slots demo -f tsv", want: "demo\tsubscription\tprices\tshop\tpg1\tsafe\t"},
		trial{args: "slots demo -f yaml", want: "    retained_bytes: 16777216\n"},
	)

	var many []string
	for i := range 100 {
		many = append(many, readySlot(fmt.Sprintf("s%02d", i), 1))
	}
	f.member("pg1", strings.Replace(publishing(many...), `"safe":true`, `"problem":"turn it on"`, 1), httptest.NewServer)
	f.member("pg2", publishing(many...), httptest.NewServer)
	f.try(
		trial{args: "explain demo", want: `lose no commit
    but a failover could lose logical slots: s00, s01, s02 and 97 more
    but a failover could lose rows of subscriptions: shop.prices
`},
		trial{args: "explain demo", want: `
Logical slots on pg2: 100 of 100 ready, retaining 17 MiB of WAL
Logical slots on pg3: 0 of 100 ready, retaining 0 B of WAL
    s00, s01, s02 and 97 more (unready): it has not been copied yet
Subscriptions: 0 of 1 safe
    shop.prices (unsafe): turn it on
`},
	)
	f.member("pg1", patroniMember, httptest.NewServer)
	f.try(trial{args: "slots demo", want: "the leader runs Patroni"})
}

func TestSlotLossNeedsItsOwnConsent(t *testing.T) {
	f := newFixture(t)
	f.member("a", ourLeader, httptest.NewServer)
	f.member("b", ourStandby, httptest.NewServer)
	f.try(
		trial{args: "switchover demo --force --accept-slot-loss", requests: `a POST /switchover {"leader":"a","accept_slot_loss":true} s3cret`},
		trial{args: "failover demo --force --candidate b --accept-slot-loss", requests: `b POST /failover {"candidate":"b","accept_slot_loss":true} s3cret`},
		trial{args: "switchover demo --force --accept-slot-loss --scheduled 2100-01-01", want: "without that consent", code: 1},
	)
}

// A writerFunc lets a test act on what a command says.
type writerFunc func(string)

func (w writerFunc) Write(text []byte) (int, error) {
	w(string(text))
	return len(text), nil
}

func TestRollingRestartWaitsForSlotsBeforeItsSwitchover(t *testing.T) {
	f := newFixture(t)
	f.member("a", `"pending_restart":true,"pending_restart_reason":{"port":{}},`+publishing(readySlot("orders", 1)), httptest.NewServer)
	f.member("pg3", ourStandby, httptest.NewServer)
	f.refusals = map[string]string{"a POST /switchover": "503 far enough"}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var output string
	out := writerFunc(func(text string) {
		if output += text; strings.Contains(text, "pg3: orders (unready): it has not been copied yet") {
			output += "(copied)\n"
			f.member("pg3", publishing(readySlot("orders", 1)), httptest.NewServer)
		}
	})
	Run(ctx, strings.Fields("restart demo --rolling --pending --force"), Terminal{In: strings.NewReader(""), Out: out, Err: out})
	if _, after, waited := strings.Cut(output, "(copied)"); !waited || !strings.Contains(after, "far enough") {
		t.Errorf("the switchover did not follow a wait for the slot:\n%s", output)
	}
}
