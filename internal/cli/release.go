package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgbaton/pgbaton/api"
	"github.com/pgbaton/pgbaton/dcs"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/config"
)

const (
	// revisionTag tells which pod template a member was started from.
	revisionTag = "revision"
	// leaderPatience is how long new settings wait for a leader to check them.
	leaderPatience = 20 * time.Second
)

// A release is what a Helm release wants of its cluster. Its waits have no
// limit, as a clone has none; the Job has a deadline.
type release struct {
	*session
	members                []string
	revision, settingsFile string
	restart                bool
}

func (a *app) releaseCommand(r *release, use, short string, run func(context.Context) error) *cobra.Command {
	return &cobra.Command{
		Use: use + " CLUSTER MEMBER...", Short: short, Args: cobra.MinimumNArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, stop := untilTerminated(command.Context())
			defer stop()
			if _, err := a.scopes(args[:1]); err != nil {
				return err
			}
			// Unlike other commands, these may begin before etcd has.
			store, err := dcs.Open(a.storeOptions(args[0]))
			if err != nil {
				return err
			}
			defer store.Close()
			a.force, r.session, r.members = true, &session{app: a, scope: args[0], store: store}, args[1:]
			return run(ctx)
		},
	}
}

func (a *app) vacateCommand() *cobra.Command {
	r := new(release)
	return a.releaseCommand(r, "vacate", "Move the lead to one of these members", r.vacate)
}

func (a *app) applyReleaseCommand() *cobra.Command {
	r := new(release)
	command := a.releaseCommand(r, "apply", "Store the settings, and wait until just these members run with them", r.apply)
	command.Flags().StringVar(&r.settingsFile, "settings", "", "the `file` of the dynamic configuration")
	command.Flags().StringVar(&r.revision, "revision", "", "the members' tag once their pods are up to date")
	command.Flags().BoolVar(&r.restart, "restart", true, "carry out pending restarts")
	return command
}

// vacate comes before members are removed. They all stop at once, so a leader
// among them might find too few voters left to elect its successor.
func (r *release) vacate(ctx context.Context) error {
	return r.await(ctx, "a member that stays to lead", longWait, func() error {
		leader, err := r.leader()
		if err != nil {
			return notYet("%v", err)
		}
		for _, name := range r.members {
			if err := r.checkInService(ctx, name); err != nil {
				return err
			}
		}
		if slices.Contains(r.members, leader.Name) {
			return nil
		}
		outcome, err := r.askSwitchover(ctx, leader, api.SwitchoverRequest{Leader: leader.Name, Candidate: r.members[0]})
		if err != nil {
			return notYet("%v", err)
		}
		return notYet("%s", outcome)
	})
}

func (r *release) apply(ctx context.Context) error {
	text, err := r.readFile(r.settingsFile, maxConfigBytes)
	if err != nil {
		return err
	}
	settings, err := readDocument(r.settingsFile, text)
	if err != nil {
		return err
	}
	// First the settings, since a member may be down for want of them.
	if err := r.storeSettings(ctx, settings); err != nil {
		return err
	}
	if err := r.await(ctx, "the members", 0, func() error { return r.checkMembers(ctx) }); err != nil {
		return err
	}
	if err := r.forgetRemoved(ctx, settings); err != nil {
		return err
	}
	if !r.restart {
		return nil
	}
	if err := r.restartRolling(ctx, true, ""); err != nil {
		return err
	}
	return r.await(ctx, "the members", 0, func() error { return r.checkMembers(ctx) })
}

// operatorsKeys outlast an upgrade that does not mention them: dropping one
// would end a pause, promote a standby cluster or lose a consumer's place.
var operatorsKeys = []string{"pause", "standby_cluster", "slots", "permanent_slots", "permanent_replication_slots", "ignore_slots"}

func keepOperatorsKeys(stored, settings []byte) ([]byte, error) {
	var old, next map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(settings, &next), json.Unmarshal(stored, &old)); err != nil {
		return nil, errUnreadableConfig
	}
	for _, key := range operatorsKeys {
		if value, set := old[key]; set && next[key] == nil {
			next[key] = value
		}
	}
	return json.Marshal(next)
}

func (r *release) storeSettings(ctx context.Context, settings []byte) error {
	began := time.Now()
	return r.await(ctx, "the settings to be stored", 0, func() error {
		if r.View.Version.Config == 0 {
			return notYet("the cluster has yet to be created")
		}
		// The leader can have PostgreSQL check them. But the old ones may be why there is none.
		if _, err := r.status(ctx, r.View.Leader); err != nil && time.Since(began) < leaderPatience {
			return notYet("no leader answers")
		}
		before, err := r.storedYAML()
		if err != nil {
			return err
		}
		changed, err := keepOperatorsKeys(r.Config, settings)
		if err != nil {
			return err
		}
		err = new(configEdit).review(ctx, r.session, before, changed)
		if err == nil || errors.Is(err, config.ErrInvalid) || refusedWith(err, http.StatusBadRequest, "") {
			return err
		}
		return notYet("%v", err)
	})
}

// checkMembers passes once every member serves from an up-to-date pod.
func (r *release) checkMembers(ctx context.Context) error {
	if _, err := r.leader(); err != nil {
		return notYet("%v", err)
	}
	for _, name := range r.members {
		if member, live := r.View.Member(name); live && member.Tags[revisionTag] != r.revision {
			return notYet("the pod of %s has yet to be replaced", name)
		}
		if err := r.checkInService(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// removed returns the members that the cluster knows, and the release no longer has.
func (r *release) removed() []string {
	known := names(allMembers(r.View))
	if record := r.View.Record; record != nil {
		for _, member := range record.Members {
			known = append(known, member.Name)
		}
	}
	slices.Sort(known)
	return slices.DeleteFunc(slices.Compact(known), func(name string) bool {
		// A member of another name has joined from elsewhere, and is not the chart's to remove.
		ordinal, ours := strings.CutPrefix(name, r.scope+"-")
		return !ours || strings.Trim(ordinal, "0123456789") != "" || slices.Contains(r.members, name)
	})
}

// forgetRemoved has the leader drop removed members, and every node their
// slots, by setting member_slots_ttl to zero for that long.
func (r *release) forgetRemoved(ctx context.Context, settings []byte) (err error) {
	if len(r.removed()) == 0 {
		return nil
	}
	if err := r.await(ctx, "the removed members to stop", 0, func() error { return r.checkRemovedHaveStopped(ctx) }); err != nil {
		return err
	}
	hurried, err := applyAssignment(settings, "member_slots_ttl=0")
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
		defer cancel()
		if failure := r.storeSettings(ctx, settings); failure != nil {
			err = errors.Join(err, fmt.Errorf("member_slots_ttl may still be 0: %w; run the upgrade again", failure))
		}
	}()
	if err := r.storeSettings(ctx, hurried); err != nil {
		return err
	}
	return r.await(ctx, "the removed members to be forgotten", longWait, func() error {
		if removed := r.removed(); len(removed) > 0 {
			return notYet("the leader still counts %s", strings.Join(removed, ", "))
		}
		return nil
	})
}

// checkRemovedHaveStopped also deletes their keys, which would linger for ttl.
func (r *release) checkRemovedHaveStopped(ctx context.Context) error {
	for _, name := range r.removed() {
		member, live := r.View.Member(name)
		if !live {
			continue
		}
		if _, err := r.status(ctx, name); err == nil || member.State != cluster.StateStopped {
			return busyMember(name, member.State, member.Agent)
		}
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		err := r.store.RemoveMember(ctx, name)
		cancel()
		if err != nil {
			return notYet("%v", err)
		}
	}
	return nil
}
