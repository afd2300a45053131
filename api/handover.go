package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/pgbaton/pgbaton/ha"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

// A handover is one switchover or failover, as the member that was asked sees it through.
type handover struct {
	*server
	ctx   context.Context
	view  *cluster.View
	self  string
	order cluster.Handover
	// noun and verb word the answer, in the phrases that scripts match.
	noun, verb string
	// forwarded keeps two members that disagree from passing a request back and forth.
	forwarded bool
}

// beginHandover gives the work a context of its own: a client that hangs up must not leave it half done.
func (s *server) beginHandover(r *http.Request, noun, verb string, order cluster.Handover) (*handover, context.CancelFunc) {
	snapshot := s.node.Snapshot()
	ctx, cancel := context.WithTimeout(s.running, SwitchoverPatience(snapshot.settings()))
	s.log.Info(strings.ToLower(noun)+" requested", "candidate", order.Candidate, "client", r.RemoteAddr)
	return &handover{
		server: s, ctx: ctx, view: snapshot.View, self: snapshot.Member.Name, order: order,
		noun: noun, verb: verb, forwarded: strings.HasPrefix(r.URL.Path, agentsPrefix+"/"),
	}, cancel
}

func (h *handover) report(answer ha.Answer) (reply, error) {
	switch {
	case errors.Is(answer.Err, ha.ErrMayLoseCommits):
		return reply{}, failure(http.StatusPreconditionFailed, "%v. Nothing was changed. To go ahead all the same, "+
			`run pgbatonctl failover with --accept-data-loss, or send "accept_data_loss":true`, answer.Err)
	case errors.Is(answer.Err, ha.ErrSlotsUnready):
		return reply{}, failure(http.StatusPreconditionFailed, "%v. See `pgbatonctl slots`. To go ahead and lose them, "+
			`run pgbatonctl with --accept-slot-loss, or send "accept_slot_loss":true`, answer.Err)
	case answer.Refused:
		return reply{}, failure(http.StatusPreconditionFailed, "%v", answer.Err)
	case answer.Err != nil && strings.HasPrefix(answer.Err.Error(), "status unknown"):
		return reply{}, fmt.Errorf("%s %w", h.noun, answer.Err)
	case answer.Err != nil:
		return reply{}, fmt.Errorf("%s failed: %w", h.noun, answer.Err)
	case h.order.Candidate != "" && h.order.Candidate != answer.Leader:
		return done("%s%s to %q instead of %q", strings.ToUpper(h.verb[:1]), h.verb[1:], answer.Leader, h.order.Candidate), nil
	}
	return done("Successfully %s to %q", h.verb, answer.Leader), nil
}

// clientFor returns a client for a member, which may have lost its key.
func (h *handover) clientFor(name string) Client {
	return Client{URL: apiURL(h.view, name), Credential: SecretCredential(h.node.Secret()), TLS: ClientTLS(h.node.Local())}
}

func apiURL(view *cluster.View, name string) string {
	if member, live := view.Member(name); live {
		return member.APIURL
	}
	if view.Record != nil {
		for _, known := range view.Record.Members {
			if known.Name == name {
				return known.APIURL
			}
		}
	}
	return ""
}

func (h *handover) forward(to, path string, request any) (reply, error) {
	client := h.clientFor(to)
	if client.URL == "" || h.forwarded {
		return reply{}, fmt.Errorf("%s failed: this member cannot pass the request to %q; try again", h.noun, to)
	}
	text, err := client.change(h.ctx, http.MethodPost, agentsPrefix+path, request)
	if _, answered := errors.AsType[*Error](err); err != nil && !answered {
		err = fmt.Errorf("%s status unknown: %w; see `pgbatonctl list`", h.noun, err)
	}
	return done("%s", text), err
}

// store leaves the order in etcd for whoever leads, who can answer nobody. So the candidate is checked here.
func (h *handover) store() (cluster.Handover, error) {
	wanted := func(m cluster.Member) bool { return h.order.Candidate == "" || m.Name == h.order.Candidate }
	if !slices.ContainsFunc(possibleSuccessors(h.view), wanted) {
		return cluster.Handover{}, failure(http.StatusPreconditionFailed,
			"%s is not possible: no good candidates have been found; a candidate must be running, and not tagged nofailover", h.noun)
	}
	return h.write()
}

func (h *handover) write() (cluster.Handover, error) {
	ctx, cancel := context.WithTimeout(h.ctx, etcdPatience)
	defer cancel()
	stored, err := h.node.RequestHandover(ctx, h.order)
	if err != nil {
		return stored, fmt.Errorf("%s status unknown: cannot write the request to etcd: %w", h.noun, err)
	}
	return stored, nil
}

// withdraw keeps an order that has been answered from taking effect later.
func (h *handover) withdraw(stored cluster.Handover) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(h.ctx), etcdPatience)
	defer cancel()
	if err := h.node.ClearHandover(ctx, stored); err != nil && h.node.Snapshot().View.Handover.Revision == stored.Revision {
		h.log.Warn("the request stays in etcd, and may yet be carried out", "candidate", stored.Candidate, "error", err)
	}
}

// throughEtcd is Patroni's way: write the order, and watch what becomes of it.
func (h *handover) throughEtcd() (reply, error) {
	stored, err := h.store()
	if err != nil {
		return reply{}, err
	}
	defer h.withdraw(stored)
	for {
		view := h.node.Snapshot().View
		switch leader, live := view.Member(view.Leader); {
		case view.Leader != h.view.Leader && live && leader.Serves():
			return h.report(ha.Answer{Leader: view.Leader})
		case view.Leader == h.view.Leader && view.Handover.Revision == 0:
			return h.report(ha.Answer{Err: errors.New("the request was dropped, and the leader has not changed; see the members' logs")})
		}
		if !clock.Sleep(h.ctx, lookInterval) {
			return h.report(ha.Answer{Err: errors.New("status unknown: no new leader has been seen; see `pgbatonctl list`")})
		}
	}
}
