package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// probePatience is what a lost leader adds to a manual failover.
const probePatience = time.Second

// A FailoverRequest is the body of POST /failover.
type FailoverRequest struct {
	Candidate string `json:"candidate"`
	// AcceptDataLoss is consent to lose the commits that Candidate lacks.
	AcceptDataLoss bool `json:"accept_data_loss,omitempty"`
	// AcceptSlotLoss is as in a SwitchoverRequest. Only a leader that answers asks for it.
	AcceptSlotLoss bool `json:"accept_slot_loss,omitempty"`
}

func (s *server) postFailover(w http.ResponseWriter, r *http.Request) (reply, error) {
	body, err := readRequest[struct {
		SwitchoverRequest
		AcceptDataLoss bool `json:"accept_data_loss"`
	}](w, r, false)
	request := FailoverRequest{Candidate: cmp.Or(body.Candidate, body.Member), AcceptDataLoss: body.AcceptDataLoss, AcceptSlotLoss: body.AcceptSlotLoss}
	switch {
	case err != nil:
		return reply{}, err
	case request.Candidate == "":
		return reply{}, failure(http.StatusBadRequest, "Failover could be performed only to a specific candidate")
	case body.ScheduledAt != "":
		return reply{}, failure(http.StatusBadRequest, "Failover can't be scheduled; schedule a switchover instead")
	case body.Leader != "":
		return s.switchover(r, body.SwitchoverRequest)
	case s.node.Snapshot().View == nil:
		return reply{}, errNoView
	}
	h, end := s.beginHandover(r, "Failover", "failed over", cluster.Handover{Candidate: request.Candidate})
	defer end()
	return h.failover(request)
}

func (h *handover) failover(request FailoverRequest) (reply, error) {
	leader := h.view.Leader
	if _, live := h.view.Member(request.Candidate); !live {
		return reply{}, noSuchCandidate(request.Candidate)
	}
	if h.leaderAnswers() {
		// It stops cleanly and sends the candidate all that it has, so nothing is lost.
		switch {
		case leader == request.Candidate:
			return reply{}, failure(http.StatusPreconditionFailed, "%s is the leader already", leader)
		case leader == h.self:
			return h.report(h.node.Ask(h.ctx, ha.Switchover{Candidate: request.Candidate, AnyStandby: true, AcceptSlotLoss: request.AcceptSlotLoss}))
		case h.view.RunsPatroni(leader):
			return h.throughEtcd()
		}
		return h.forward(leader, "/failover", request)
	}
	// The order in etcd can bring on an election by itself, so consent comes before it.
	if risk := riskOfLoss(h.view, request.Candidate); risk != "" && !request.AcceptDataLoss {
		return h.report(ha.Answer{Err: fmt.Errorf("%w: %s", ha.ErrMayLoseCommits, risk)})
	}
	switch {
	case h.view.RunsPatroni(request.Candidate):
		return h.throughEtcd()
	case request.Candidate != h.self:
		return h.forward(request.Candidate, "/failover", request)
	}
	stored, err := h.write()
	if err != nil {
		return reply{}, err
	}
	defer h.withdraw(stored)
	return h.report(h.node.Ask(h.ctx, ha.Failover{AcceptLoss: request.AcceptDataLoss}))
}

func (h *handover) leaderAnswers() bool {
	switch {
	case h.view.Leader == h.self:
		return isLeader(probe{Snapshot: h.node.Snapshot(), now: clock.Now()})
	case h.view.Leader == "" || h.forwarded: // the member that passed it on has looked
		return false
	}
	ctx, cancel := context.WithTimeout(h.ctx, probePatience)
	defer cancel()
	// Patroni passes /leader with PostgreSQL down, and then has nothing to hand over.
	status, err := get[Status](ctx, h.clientFor(h.view.Leader), "/leader")
	return err == nil && status.Patroni.Name != h.self && (status.Agent != nil || status.State == cluster.StateRunning)
}
