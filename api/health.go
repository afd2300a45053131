package api

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/clock/mono"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A probe is one health check's question, and the facts to answer it from.
type probe struct {
	*Snapshot
	now   mono.Instant
	query url.Values
	// maxLag is the lag parameter, if the query has one.
	maxLag uint64
}

type check func(probe) bool

var healthChecks = map[string]check{
	"/":                      takesWriters,
	"/primary":               takesWriters,
	"/master":                takesWriters,
	"/read-write":            takesWriters,
	"/leader":                isLeader,
	"/standby-leader":        isStandbyLeader,
	"/standby_leader":        isStandbyLeader,
	"/replica":               isReplica,
	"/sync":                  isReplicaAs(RoleSyncStandby),
	"/synchronous":           isReplicaAs(RoleSyncStandby),
	"/quorum":                isReplicaAs(RoleQuorumStandby),
	"/async":                 isReplicaAs(RoleReplica),
	"/asynchronous":          isReplicaAs(RoleReplica),
	"/read-only":             isPrimaryOr(isReplica),
	"/read-only-sync":        isPrimaryOr(isReplicaAs(RoleSyncStandby)),
	"/read-only-synchronous": isPrimaryOr(isReplicaAs(RoleSyncStandby)),
	"/read-only-quorum":      isPrimaryOr(isReplicaAs(RoleQuorumStandby)),
	"/health":                isRunning,
}

func isLeader(p probe) bool  { return p.now < p.Status.LeadsUntil }
func isPrimary(p probe) bool { return p.Status.Writable && isLeader(p) }
func isOpening(p probe) bool { return p.Status.Opening && isLeader(p) }
func isRunning(p probe) bool { return p.Status.State == cluster.StateRunning && p.hasTags() }

func takesWriters(p probe) bool { return isPrimary(p) || p.query.Has("opening") && isOpening(p) }

func isStandbyLeader(p probe) bool {
	return p.Status.Role == cluster.RoleStandbyLeader && p.Status.State == cluster.StateRunning && isLeader(p)
}

func isReplica(p probe) bool {
	if p.query.Has("lag") && (!p.Status.LagKnown || p.Status.Lag.ReplayBytes > p.maxLag) {
		return false
	}
	if p.query.Has("replication_state") && p.query.Get("replication_state") != p.Member.ReplicationState {
		return false
	}
	return p.Status.Readable && p.hasTags()
}

func isReplicaAs(role Role) check {
	return func(p probe) bool { return isReplica(p) && standbyRole(p.View, p.Member.Name) == role }
}

func isPrimaryOr(standby check) check {
	return func(p probe) bool { return (isPrimary(p) || isStandbyLeader(p)) && p.hasTags() || standby(p) }
}

func isLive(p probe) bool {
	settings := p.settings()
	limit := 2 * settings.TTL
	if p.Status.Role == cluster.RolePrimary {
		limit = settings.TTL
	}
	return settings.Paused || p.now.Sub(p.At) <= limit
}

func isReady(p probe) bool {
	limit, lag := p.settings().MaximumLagOnFailover, p.Status.Lag.ReplayBytes
	if p.query.Has("lag") {
		limit = p.maxLag
	}
	if p.query.Get("mode") == "write" {
		lag = p.Status.Lag.ReceiveBytes
	}
	streaming := p.Status.State == cluster.StateRunning && p.Status.Postgres.Streaming
	return isLeader(p) || streaming && p.Status.LagKnown && lag <= limit
}

func (p probe) hasTags() bool {
	for key := range p.query {
		if name, isTag := strings.CutPrefix(key, "tag_"); isTag {
			if value, ok := p.Member.Tags[name]; !ok || fmt.Sprint(value) != p.query.Get(key) {
				return false
			}
		}
	}
	return true
}

// judge runs a check. It answers a bad query itself, and then returns nil.
func (s *server) judge(w http.ResponseWriter, r *http.Request, passes check) (*Snapshot, int) {
	p := probe{Snapshot: s.node.Snapshot(), now: clock.Now(), query: r.URL.Query()}
	if p.query.Has("lag") {
		var err error
		if p.maxLag, err = ParseBytes(p.query.Get("lag")); err != nil {
			writeText(w, http.StatusBadRequest, "lag must be a number of bytes, or a size in kB, MB, GB or TB, such as 16MB")
			return nil, 0
		}
	}
	if p.query.Has("wait") && !s.awaitPass(w, r, &p, passes) {
		return nil, 0
	}
	if passes(p) {
		return p.Snapshot, http.StatusOK
	}
	return p.Snapshot, http.StatusServiceUnavailable
}

func (s *server) serveBare(passes check) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if snapshot, code := s.judge(w, r, passes); snapshot != nil {
			w.WriteHeader(code)
		}
	}
}

func (s *server) serveCheck(passes check) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch snapshot, code := s.judge(w, r, passes); {
		case snapshot == nil:
		case r.Method == http.MethodGet:
			writeJSON(w, code, s.statusBody(snapshot))
		default:
			w.WriteHeader(code)
		}
	}
}

var unitShifts = map[string]int{"": 0, "b": 0, "kb": 10, "mb": 20, "gb": 30, "tb": 40}

// ParseBytes reads a number of bytes, or a size such as 16MB.
func ParseBytes(text string) (uint64, error) {
	text = strings.ToLower(text)
	number := strings.TrimRight(text, "kmgtb")
	shift, known := unitShifts[text[len(number):]]
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if known && err == nil && value >= 0 {
		return uint64(min(value*float64(uint64(1)<<shift), 1<<63)), nil
	}
	return 0, strconv.ErrSyntax
}
