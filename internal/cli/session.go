package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
)

const (
	readTimeout = 5 * time.Second
	// askTimeout bounds a request that a member answers without waiting for PostgreSQL.
	askTimeout = 30 * time.Second
)

// A session is one command's dealings with one cluster. Its Snapshot is the last one read.
type session struct {
	*app
	*dcs.Snapshot
	scope string
	store *dcs.Store
}

// onCluster makes a command of run. The first argument, if any, names the cluster; run gets the rest.
func (a *app) onCluster(run func(ctx context.Context, s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		named := min(1, len(args))
		scopes, err := a.scopes(args[:named])
		if err != nil {
			return err
		}
		return a.visit(command.Context(), scopes[0], func(s *session) error { return run(command.Context(), s, args[named:]) })
	}
}

func (a *app) storeOptions(scope string) dcs.Options {
	return dcs.Options{Etcd: a.local.Etcd, Namespace: a.local.Namespace, Scope: scope}
}

func (a *app) visit(ctx context.Context, scope string, run func(*session) error) error {
	store, err := dcs.Open(a.storeOptions(scope))
	if err != nil {
		return err
	}
	defer store.Close()
	s := &session{app: a, scope: scope, store: store}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	return run(s)
}

func (s *session) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	snapshot, err := s.store.Read(ctx)
	if err != nil {
		return fmt.Errorf("cannot read cluster %q from etcd at %s: %w", s.scope, strings.Join(s.local.Etcd.Endpoints, ", "), err)
	}
	s.Snapshot = snapshot
	return nil
}

func (s *session) client(member *cluster.Member) api.Client {
	client := api.Client{URL: member.APIURL, TLS: s.local.Ctl.TLS, Credential: s.local.Ctl.Auth}
	if member.Agent != nil {
		client.Credential = cmp.Or(client.Credential, api.SecretCredential(s.Secret))
	}
	return client
}

func (s *session) member(name string) (*cluster.Member, error) {
	member, live := s.View.Member(name)
	if !live {
		return nil, fmt.Errorf("cluster %q has no live member named %q; see `pgbatonctl list`", s.scope, name)
	}
	return member, nil
}

func (s *session) leader() (*cluster.Member, error) {
	leader, live := s.View.Member(s.View.Leader)
	if !live {
		return nil, fmt.Errorf("cluster %q has no leader; see `pgbatonctl explain`", s.scope)
	}
	return leader, nil
}

// status asks a member itself, which is more up to date than its key.
func (s *session) status(ctx context.Context, name string) (*api.Status, error) {
	member, err := s.member(name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return s.client(member).Status(ctx)
}

// A call is a request to one member.
type call func(context.Context, api.Client) error

func (s *session) call(ctx context.Context, member *cluster.Member, request call) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return request(ctx, s.client(member))
}

var errNobodyAnswers = errors.New("no member answers")

// callAny makes a request that is safe to repeat of the first member that answers, trying the leader first.
func (s *session) callAny(ctx context.Context, members []*cluster.Member, request call) error {
	for _, member := range leaderFirst(s.View, members) {
		err := s.call(ctx, member, request)
		if !neverReached(err) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		s.warn("%s: %v", member.Name, err)
	}
	return errNobodyAnswers
}

// neverReached reports whether a request is certain not to have arrived.
func neverReached(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

// refusedWith reports whether a member answered with this status, and with text somewhere in its reason.
func refusedWith(err error, code int, text string) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == code && strings.Contains(refusal.Text, text)
}

// forEach acts on every member, says which failed, and then fails if any did.
func (s *session) forEach(members []*cluster.Member, action string, act func(*cluster.Member) error) error {
	var failed []*cluster.Member
	for _, member := range members {
		err := act(member)
		if err == nil {
			continue
		}
		failed = append(failed, member)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			s.say("Failed: %s for member %s, status code=%d, (%s)", action, member.Name, refusal.Code, refusal.Text)
		} else {
			s.say("Failed: %s for member %s (%v)", action, member.Name, err)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("%s failed for %s", action, joinNames(failed))
	}
	return nil
}

func (s *session) showMembers() { s.print(newListing(s.scope, s.View, listingStyle{}).pretty()) }

// publishPatience bounds the wait for member keys, which follow a handover by a moment.
const publishPatience = 500 * time.Millisecond

// showOutcome cannot fail the command, whose work is done by now.
func (s *session) showOutcome(ctx context.Context, outcome string) {
	s.say("%s %s", time.Now().Format("2006-01-02 15:04:05.00000"), outcome)
	for began := time.Now(); ; {
		if err := s.refresh(ctx); err != nil {
			s.warn("%v", err)
			return
		}
		if s.onlyTheLeaderServes() || time.Since(began) > publishPatience || !clock.Sleep(ctx, shortestPause) {
			break
		}
	}
	s.showMembers()
}

func (s *session) onlyTheLeaderServes() bool {
	serving := membersWhere(s.View, (*cluster.Member).Serves)
	return len(serving) == 1 && serving[0].Name == s.View.Leader
}
