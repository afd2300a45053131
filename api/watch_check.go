package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
)

const (
	longestCheckWait = 5 * time.Second
	// haproxyState is the header that `http-check send-state` adds.
	haproxyState = "X-Haproxy-Server-State"
	// stillDown stands in for the status, by which HAProxy could take a
	// server that is being promoted for one that drains, and check it less often.
	stillDown = "still down"
)

// awaitPass holds a failing check for up to its wait parameter, so that a load balancer learns of a
// promotion as it happens. It reports whether the check is to be answered as usual; else it has done so.
func (s *server) awaitPass(w http.ResponseWriter, r *http.Request, p *probe, passes check) bool {
	wait, err := time.ParseDuration(p.query.Get("wait"))
	if err != nil || wait < 0 || wait > longestCheckWait {
		writeText(w, http.StatusBadRequest, "wait must be a time of at most "+longestCheckWait.String()+", such as 200ms")
		return false
	}
	if state := r.Header.Get(haproxyState); state != "" && !strings.HasPrefix(state, "DOWN") {
		return true // it has sessions here, so it must hear of a failure at once
	}
	waiting, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	for !passes(*p) {
		select {
		case <-p.Superseded:
			p.Snapshot, p.now = s.node.Snapshot(), clock.Now()
		case <-waiting.Done():
			writeText(w, http.StatusServiceUnavailable, stillDown)
			return false
		}
	}
	return true
}
