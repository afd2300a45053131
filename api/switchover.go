package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// forwardedHeader marks a request that a member has passed on, so that two
// members who each think that the other leads do not pass it back and forth.
const forwardedHeader = "Pgbaton-Forwarded"

// A SwitchoverRequest is the body of POST /switchover.
type SwitchoverRequest struct {
	Leader    string `json:"leader"`
	Candidate string `json:"candidate,omitempty"`
	// Member is an older name for Candidate.
	Member      string `json:"member,omitempty"`
	ScheduledAt string `json:"scheduled_at,omitempty"`
}

// An Error is an answer other than success.
type Error struct {
	Code int
	Text string
}

func (e *Error) Error() string { return fmt.Sprintf("%s (HTTP %d)", e.Text, e.Code) }

func failure(code int, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// SwitchoverPatience is how long a member waits for the outcome of a switchover.
func SwitchoverPatience(settings cluster.Settings) time.Duration {
	return 2 * max(10*time.Second, settings.LoopWait)
}

func (s *server) serveSwitchover(w http.ResponseWriter, r *http.Request) {
	text, err := s.switchover(w, r)
	if err == nil {
		writeText(w, http.StatusOK, text)
	} else if answer, ok := errors.AsType[*Error](err); ok {
		writeText(w, answer.Code, answer.Text)
	} else {
		writeText(w, http.StatusServiceUnavailable, "Switchover status unknown: "+err.Error()+"; see `pgbatonctl list`")
	}
}

func (s *server) switchover(w http.ResponseWriter, r *http.Request) (string, error) {
	request, err := readSwitchover(w, r)
	if err != nil {
		return "", err
	}
	snapshot := s.node.Snapshot()
	if err := request.Check(snapshot.View); err != nil {
		return "", err
	}
	patience := SwitchoverPatience(snapshot.settings())
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(patience + clientPatience)); err != nil {
		return "", err
	}
	if request.Leader != snapshot.Member.Name {
		leader, known := snapshot.View.Member(request.Leader)
		if !known || r.Header.Get(forwardedHeader) != "" {
			return "", failure(http.StatusServiceUnavailable,
				"Switchover failed: this member does not lead, and cannot pass the request to %q; try again", request.Leader)
		}
		return Client{URL: leader.APIURL, Credential: s.node.Credential(), forwarding: true}.Switchover(ctx, request)
	}
	s.log.Info("switchover requested", "candidate", request.Candidate, "client", r.RemoteAddr)
	switch answer := s.node.Ask(ctx, ha.Switchover{Candidate: request.Candidate}); {
	case answer.Refused:
		return "", failure(http.StatusPreconditionFailed, "%v", answer.Err)
	case answer.Err != nil && ctx.Err() != nil:
		return "", answer.Err
	case answer.Err != nil:
		return "", failure(http.StatusServiceUnavailable, "Switchover failed: %v", answer.Err)
	case request.Candidate != "" && request.Candidate != answer.Leader:
		return fmt.Sprintf("Switched over to %q instead of %q", answer.Leader, request.Candidate), nil
	default:
		return fmt.Sprintf("Successfully switched over to %q", answer.Leader), nil
	}
}

func readSwitchover(w http.ResponseWriter, r *http.Request) (request SwitchoverRequest, err error) {
	if r.Header.Get("Content-Length") == "" && r.ContentLength == 0 {
		return request, failure(http.StatusLengthRequired, "The request needs a JSON body and a Content-Length")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return request, failure(http.StatusRequestEntityTooLarge, "The body must be at most %d bytes", maxRequestBytes)
	}
	if err := cmp.Or(err, json.Unmarshal(body, &request)); err != nil {
		return request, failure(http.StatusBadRequest, `The body must be like {"leader":"a","candidate":"b"}: %v`, err)
	}
	request.Candidate, request.Member = cmp.Or(request.Candidate, request.Member), ""
	return request, nil
}

// Check returns an *Error if the request makes no sense in a view. Whether the
// candidate is fit is for the leader to say.
func (r SwitchoverRequest) Check(view *cluster.View) error {
	switch {
	case r.Leader == "":
		return failure(http.StatusBadRequest, "Switchover could be performed only from a specific leader")
	case r.ScheduledAt != "":
		return failure(http.StatusBadRequest, "Scheduled switchovers are not supported; ask without a time when it is due")
	case r.Leader == r.Candidate:
		return failure(http.StatusBadRequest, "Switchover target and source are the same")
	case view == nil:
		return failure(http.StatusServiceUnavailable, noViewText)
	case view.Settings.Paused && r.Candidate == "":
		return failure(http.StatusBadRequest, "Switchover is possible only to a specific candidate in a paused state")
	case view.Leader == "":
		return failure(http.StatusPreconditionFailed, "leader name does not match: the cluster has no leader")
	case view.Leader != r.Leader:
		return failure(http.StatusPreconditionFailed, "leader name does not match: the leader is %q", view.Leader)
	case r.Candidate == "":
		return nil
	}
	if _, known := view.Member(r.Candidate); !known {
		return failure(http.StatusPreconditionFailed, "candidate does not exist: no live member is named %q", r.Candidate)
	}
	if view.Settings.Mode == cluster.SyncOn && standbyRole(view, r.Candidate) != RoleSyncStandby {
		return failure(http.StatusPreconditionFailed, "candidate name does not match with sync_standby")
	}
	return nil
}
