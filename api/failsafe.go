package api

import (
	"net/http"
	"strconv"

	"github.com/pgbaton/pgbaton/ha"
)

// failsafeAccepted is the only answer that lets a Patroni leader go on without etcd.
const failsafeAccepted = "Accepted"

type failsafeRequest struct {
	Name    string `json:"name"`
	ConnURL string `json:"conn_url"`
	APIURL  string `json:"api_url"`
}

func (s *server) postFailsafe(w http.ResponseWriter, r *http.Request) (reply, error) {
	snapshot := s.node.Snapshot()
	if !snapshot.settings().Failsafe {
		return reply{}, failure(http.StatusBadGateway, "failsafe_mode is off")
	}
	// The body lists the leader's slots, so it can be long. The rules need none of it.
	if _, err := readBody(w, r, maxConfigBytes, false); err != nil {
		return reply{}, err
	}
	switch answer := s.node.Ask(r.Context(), ha.Failsafe{}); {
	case answer.Refused:
		return reply{}, failure(http.StatusInternalServerError, "%v", answer.Err)
	case answer.Err != nil:
		return reply{}, answer.Err
	}
	if position := snapshot.Member.Location; position != 0 {
		w.Header().Set("lsn", strconv.FormatUint(uint64(position), 10))
	}
	return done(failsafeAccepted), nil
}

func (s *server) serveFailsafe(w http.ResponseWriter, _ *http.Request) {
	if members := s.node.Snapshot().Stored.Failsafe; members != nil {
		writeJSON(w, http.StatusOK, members)
	} else {
		writeText(w, http.StatusBadGateway, "etcd has no list of members for failsafe_mode")
	}
}
