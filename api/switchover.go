package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A SwitchoverRequest is the body of POST /switchover.
type SwitchoverRequest struct {
	Leader    string `json:"leader"`
	Candidate string `json:"candidate,omitempty"`
	// Member is an older name for Candidate.
	Member string `json:"member,omitempty"`
	// ScheduledAt is in ISO 8601, with a zone; empty for now.
	ScheduledAt string `json:"scheduled_at,omitempty"`
	// AcceptSlotLoss is consent to lose the logical slots that are not ready on the candidate.
	AcceptSlotLoss bool `json:"accept_slot_loss,omitempty"`
}

// SwitchoverPatience is how long a member waits for the outcome of a switchover or a failover.
func SwitchoverPatience(settings cluster.Settings) time.Duration { return settings.TTL + time.Minute }

// Check returns an *Error if the request makes no sense in a view. Whether the
// candidate is fit is for the leader to say.
func (r SwitchoverRequest) Check(view *cluster.View) error {
	switch {
	case r.Leader == "":
		return failure(http.StatusBadRequest, "Switchover could be performed only from a specific leader")
	case r.Leader == r.Candidate:
		return failure(http.StatusBadRequest, "Switchover target and source are the same")
	case r.AcceptSlotLoss && r.ScheduledAt != "":
		return failure(http.StatusBadRequest, "A scheduled switchover cannot accept the loss of slots, since nobody knows which those will be; "+
			"schedule it without that consent, or switch over now")
	case view == nil:
		return errNoView
	case view.Settings.Paused && r.ScheduledAt != "":
		return failure(http.StatusBadRequest, "Can't schedule switchover in the paused state")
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
		return noSuchCandidate(r.Candidate)
	}
	if view.Settings.Mode == cluster.SyncOn && standbyRole(view, r.Candidate) != RoleSyncStandby {
		return failure(http.StatusPreconditionFailed, "candidate name does not match with sync_standby")
	}
	return nil
}

func noSuchCandidate(name string) error {
	return failure(http.StatusPreconditionFailed, "candidate does not exist: no live member is named %q", name)
}

func (s *server) postSwitchover(w http.ResponseWriter, r *http.Request) (reply, error) {
	request, err := readRequest[SwitchoverRequest](w, r, false)
	if err != nil {
		return reply{}, err
	}
	return s.switchover(r, request)
}

func (s *server) switchover(r *http.Request, request SwitchoverRequest) (_ reply, err error) {
	request.Candidate, request.Member = cmp.Or(request.Candidate, request.Member), ""
	order := cluster.Handover{Leader: request.Leader, Candidate: request.Candidate}
	if request.ScheduledAt != "" {
		if order.At, err = parseSchedule(request.ScheduledAt, time.Now()); err != nil {
			return reply{}, err
		}
	}
	if err := request.Check(s.node.Snapshot().View); err != nil {
		return reply{}, err
	}
	h, end := s.beginHandover(r, "Switchover", "switched over", order)
	defer end()
	switch {
	case !order.At.IsZero():
		if _, err := h.store(); err != nil {
			return reply{}, err
		}
		return accepted("Switchover scheduled"), nil
	case request.Leader == h.self:
		return h.report(s.node.Ask(h.ctx, ha.Switchover{Candidate: request.Candidate, AcceptSlotLoss: request.AcceptSlotLoss}))
	case h.view.RunsPatroni(request.Leader):
		return h.throughEtcd()
	}
	return h.forward(request.Leader, "/switchover", request)
}

func (s *server) deleteSwitchover(_ http.ResponseWriter, r *http.Request) (reply, error) {
	view := s.node.Snapshot().View
	switch {
	case view == nil:
		return reply{}, errNoView
	case view.Handover.At.IsZero():
		return reply{}, failure(http.StatusNotFound, "no switchover is scheduled")
	}
	ctx, cancel := context.WithTimeout(r.Context(), etcdPatience)
	defer cancel()
	switch err := s.node.ClearHandover(ctx, view.Handover); {
	case errors.Is(err, dcs.ErrChanged):
		return reply{}, failure(http.StatusConflict, "The scheduled switchover has changed meanwhile; look at it, and try again")
	case err != nil:
		return reply{}, failure(http.StatusServiceUnavailable, "The switchover may still be scheduled: %v", err)
	}
	s.log.Info("the scheduled switchover was cancelled", "client", r.RemoteAddr)
	return done("scheduled switchover deleted"), nil
}

// possibleSuccessors are the members that, by their keys alone, could take over.
func possibleSuccessors(view *cluster.View) []cluster.Member {
	return slices.DeleteFunc(slices.Clone(view.Members), func(m cluster.Member) bool {
		return m.Name == view.Leader || m.State != cluster.StateRunning || cluster.ReadTags(m.Tags).FailoverPriority <= 0
	})
}
