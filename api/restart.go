package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A RestartRequest is the body of POST /restart. All of it is optional.
type RestartRequest struct {
	// Role, Version and OnlyPending are conditions: that the member has the role,
	// runs a PostgreSQL older than Version, and has a parameter waiting for a restart.
	Role        cluster.Role `json:"role,omitempty"`
	Version     string       `json:"postgres_version,omitempty"`
	OnlyPending bool         `json:"restart_pending,omitempty"`
	// Timeout is a number of seconds, or has a unit: ms, s, min, h or d.
	Timeout string `json:"timeout,omitempty"`
	// Schedule is in ISO 8601, with a zone; empty for now.
	Schedule string `json:"schedule,omitempty"`
}

// A restart is a RestartRequest that has been checked.
type restart struct {
	cluster.ScheduledRestart
	below   int
	timeout time.Duration
	at      time.Time
}

func readRestart(w http.ResponseWriter, r *http.Request) (order restart, err error) {
	body, err := readBody(w, r, maxRequestBytes, true)
	if err != nil {
		return order, err
	}
	var request struct {
		RestartRequest
		// An empty schedule is a script's mistake, and must not mean now.
		Schedule *string `json:"schedule"`
		// The first counts by its presence, and the second may be a number.
		OnlyPending json.RawMessage `json:"restart_pending"`
		Timeout     json.RawMessage `json:"timeout"`
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return order, fieldError(err)
	}
	order.Role, order.Version, order.OnlyPending = request.Role, request.Version, request.OnlyPending != nil
	switch order.Role {
	case "", cluster.RolePrimary, cluster.RoleStandbyLeader, cluster.RoleReplica:
	case cluster.RoleMaster:
		order.Role = cluster.RolePrimary
	default:
		return order, failure(http.StatusBadRequest, "role must be primary, standby_leader or replica")
	}
	if order.Version != "" {
		if order.below, err = parseVersion(order.Version); err != nil {
			return order, err
		}
	}
	if request.Timeout != nil {
		if order.timeout, err = parseTimeout(strings.Trim(string(request.Timeout), `"`)); err != nil {
			return order, err
		}
	}
	if request.Schedule != nil {
		order.at, err = parseSchedule(*request.Schedule, time.Now())
	}
	return order, err
}

var (
	versionPattern = regexp.MustCompile(`^(?:([1-9]\d)\.(\d{1,4})|\d\.\d\.\d{1,2})$`)
	timeoutPattern = regexp.MustCompile(`^\s*(\d{1,9}(?:\.\d+)?)\s*(|ms|s|min|h|d)\s*$`)
	timeUnits      = map[string]time.Duration{
		"": time.Second, "ms": time.Millisecond, "s": time.Second, "min": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
	}
)

// parseVersion returns a server_version_num. All before PostgreSQL 10 come to zero, which no server is below.
func parseVersion(text string) (int, error) {
	parts := versionPattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, failure(http.StatusBadRequest, "postgres_version must be a version such as 17.10")
	}
	major, _ := strconv.Atoi(parts[1])
	minor, _ := strconv.Atoi(parts[2])
	return major*10000 + minor, nil
}

func parseTimeout(text string) (time.Duration, error) {
	if parts := timeoutPattern.FindStringSubmatch(text); parts != nil {
		if number, _ := strconv.ParseFloat(parts[1], 64); number > 0 {
			return time.Duration(min(number*float64(timeUnits[parts[2]]), float64(365*timeUnits["d"]))), nil
		}
	}
	return 0, failure(http.StatusBadRequest, "timeout must be a positive number of seconds, or a time such as 5min")
}

// unmet names the condition that does not hold, if there is one.
func (order restart) unmet(s *Snapshot) string {
	switch running := s.Status.Postgres.Version; {
	case order.Role != "" && order.Role != s.Status.Role:
		return fmt.Sprintf("the role is %s", s.Status.Role)
	case order.Version != "" && (running == 0 || running >= order.below):
		return "PostgreSQL is not running a version below " + order.Version
	case order.OnlyPending && !s.Member.PendingRestart:
		return "no restart is pending"
	}
	return ""
}

func (s *server) postRestart(w http.ResponseWriter, r *http.Request) (reply, error) {
	order, err := readRestart(w, r)
	if err != nil {
		return reply{}, err
	}
	s.log.Info("restart requested", "client", r.RemoteAddr)
	if !order.at.IsZero() {
		return accepted("Restart scheduled"), s.scheduleRestart(order)
	}
	return done("restarted successfully"), s.restart(r.Context(), order)
}

func (s *server) restart(ctx context.Context, order restart) error {
	snapshot := s.node.Snapshot()
	if reason := order.unmet(snapshot); reason != "" {
		return fmt.Errorf("restart conditions are not satisfied: %s", reason)
	}
	return s.node.Ask(ctx, ha.Restart{Timeout: order.timeout, OnlyStandby: snapshot.Status.Role == cluster.RoleReplica}).Err
}
