package api

import (
	"net/http"

	"github.com/pgbaton/pgbaton/ha"
)

// A ReinitializeRequest is the body of POST /reinitialize. All of it is optional.
type ReinitializeRequest struct {
	// Force cancels a clone or a rewind that is under way.
	Force bool `json:"force,omitempty"`
	// FromLeader passes over members tagged clonefrom.
	FromLeader bool `json:"from_leader,omitempty"`
}

func (s *server) postReinitialize(w http.ResponseWriter, r *http.Request) (reply, error) {
	request, err := readRequest[ReinitializeRequest](w, r, true)
	if err != nil {
		return reply{}, err
	}
	s.log.Info("reinitialize requested", "client", r.RemoteAddr)
	return done("reinitialize started"), s.node.Ask(r.Context(), ha.Reinit(request)).Err
}

func (s *server) postReload(http.ResponseWriter, *http.Request) (reply, error) {
	if err := s.node.Reload(); err != nil {
		return reply{}, failure(http.StatusUnprocessableEntity, "The configuration was not reloaded, and the old one stays in force: %v", err)
	}
	return accepted("reload scheduled"), nil
}

// postSigterm has an effect only in Patroni on Windows.
func postSigterm(http.ResponseWriter, *http.Request) (reply, error) {
	return accepted("shutdown scheduled"), nil
}
