package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pgbaton/pgbaton/internal/cluster"
)

// An Explanation is the body of /explain.
type Explanation struct {
	// Leader is empty if there is none.
	Leader   string          `json:"leader"`
	Failover FailoverOutlook `json:"failover"`
	Members  []Activity      `json:"members"`
	Logical
}

// A FailoverOutlook says what would follow if the leader were lost now.
type FailoverOutlook struct {
	Possible bool `json:"possible"`
	// Successors are first in line. Their WAL positions at the time would decide between them.
	Successors []string `json:"successors"`
	// Lossless says that it is possible, and would keep every acknowledged commit.
	Lossless bool `json:"lossless"`
	// BytesAtRisk is how far the nearest successor trails, if that is known and could be lost.
	BytesAtRisk *uint64 `json:"bytes_at_risk,omitempty"`
	// Reason is set unless Lossless, and Remedy if a command would help.
	Reason string `json:"reason,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	// SlotsAtRisk are the logical slots that a successor does not have ready, and UnsafeSubscriptions
	// those that could miss rows. Lossless speaks of neither.
	SlotsAtRisk         []string `json:"slots_at_risk,omitempty"`
	UnsafeSubscriptions []string `json:"unsafe_subscriptions,omitempty"`
}

// An Activity is what a member is doing or waiting for.
type Activity struct {
	Name  string `json:"name"`
	Role  Role   `json:"role"`
	State string `json:"state"`
	Doing string `json:"doing"`
	// Settled says that the member needs no attention.
	Settled bool `json:"settled"`
	// Remedy is the command that would end its wait.
	Remedy     string            `json:"remedy,omitempty"`
	Lag        *ByteLag          `json:"lag,omitempty"`
	LagSeconds *float64          `json:"lag_seconds,omitempty"`
	Progress   *cluster.Progress `json:"progress,omitempty"`
}

// Explain tells from a view whether the cluster could fail over, and what each member is doing.
func Explain(view *cluster.View) Explanation {
	e := Explanation{Leader: view.Leader, Failover: foresee(view), Members: []Activity{}, Logical: DescribeLogical(view)}
	e.Failover.SlotsAtRisk, e.Failover.UnsafeSubscriptions = e.slotsAtRisk(view.Leader, e.Failover.Successors), e.unsafeSubscriptions()
	for i, m := range DescribeCluster("", view).Members {
		activity := Activity{
			Name: m.Name, Role: m.Role, State: m.State, Lag: m.Lag, LagSeconds: m.LagSeconds, Progress: m.Progress,
			Doing: "running under Patroni, whose log says more", Settled: view.Members[i].State == cluster.StateRunning,
		}
		if agent := view.Members[i].Agent; agent != nil {
			activity.Doing, activity.Settled, activity.Remedy = agent.Doing, agent.Settled, agent.Remedy
		}
		e.Members = append(e.Members, activity)
		if f := &e.Failover; !f.Lossless && slices.Contains(f.Successors, m.Name) && m.Lag != nil && m.Lag.Known &&
			(f.BytesAtRisk == nil || m.Lag.Bytes < *f.BytesAtRisk) {
			f.BytesAtRisk = &m.Lag.Bytes
		}
	}
	if view.Record != nil {
		for _, known := range view.Record.Members {
			if _, live := view.Member(known.Name); !live {
				e.Members = append(e.Members, Activity{Name: known.Name, Role: roleOf(view, known.Name), State: Unknown,
					Doing: "absent: its agent is stopped, or cannot reach etcd"})
			}
		}
	}
	slices.SortFunc(e.Members, func(a, b Activity) int { return strings.Compare(a.Name, b.Name) })
	return e
}

func impossible(reason, remedy string) FailoverOutlook {
	return FailoverOutlook{Successors: []string{}, Reason: reason, Remedy: remedy}
}

func foresee(view *cluster.View) FailoverOutlook {
	leader, live := view.Member(view.Leader)
	switch {
	case view.Settings.Paused:
		return impossible("the cluster is paused", "pgbatonctl resume")
	case view.Leader == "":
		return impossible("there is no leader; each member says what it is waiting for", firstRemedy(view))
	case !live:
		return impossible(view.Leader+" leads, but its agent is stopped or cannot reach etcd", firstRemedy(view))
	case leader.Agent == nil:
		return foreseeUnderPatroni(view)
	case leader.Agent.Outlook == nil:
		return impossible(view.Leader+" is taking or giving up the lead", leader.Agent.Remedy)
	}
	told := leader.Agent.Outlook
	if told.Successors == "" {
		return impossible(told.Reason, told.Remedy)
	}
	// A leader that is gone or cut off leaves its last word behind until its key runs out.
	successors := slices.DeleteFunc(strings.Split(told.Successors, " or "), func(name string) bool {
		m, live := view.Member(name)
		return !live || m.State != cluster.StateRunning
	})
	if len(successors) == 0 {
		return impossible(fmt.Sprintf("%s last counted on %s, which is not running now", view.Leader, told.Successors), firstRemedy(view))
	}
	return FailoverOutlook{Possible: true, Successors: successors, Lossless: told.Lossless, Reason: told.Reason, Remedy: told.Remedy}
}

func firstRemedy(view *cluster.View) string {
	for _, m := range view.Members {
		if m.Agent != nil && m.Agent.Remedy != "" {
			return m.Agent.Remedy
		}
	}
	return ""
}

// foreseeUnderPatroni goes by the keys, since such a leader tells nothing.
func foreseeUnderPatroni(view *cluster.View) FailoverOutlook {
	outlook := FailoverOutlook{Possible: true, Reason: "the leader runs Patroni, so the guarantees are Patroni's"}
	for _, m := range possibleSuccessors(view) {
		fit := standbyRole(view, m.Name) != RoleReplica
		if view.Settings.Mode == cluster.SyncOff {
			fit = m.Location.Behind(view.Optime) <= view.Settings.MaximumLagOnFailover
			outlook.Reason, outlook.Remedy = "replication is asynchronous", "pgbatonctl edit-config --set synchronous_mode=on"
		}
		if fit {
			outlook.Successors = append(outlook.Successors, m.Name)
		}
	}
	if outlook.Successors == nil {
		return impossible("no standby is running, up to date and free of the tag nofailover", firstRemedy(view))
	}
	return outlook
}

// explain is Explain with what this member knows better than etcd: itself, and how old its view is.
func (s *Snapshot) explain(now time.Time) Explanation {
	if s.View == nil {
		return Explanation{Failover: impossible(s.Member.Name+" has not heard from etcd yet", ""), Members: []Activity{}}
	}
	view := *s.View
	view.Members = append(slices.DeleteFunc(slices.Clone(view.Members), func(m cluster.Member) bool { return m.Name == s.Member.Name }), s.Member)
	slices.SortFunc(view.Members, func(a, b cluster.Member) int { return strings.Compare(a.Name, b.Name) })
	e := Explain(&view)
	if now.Sub(s.EtcdSeen) > view.Settings.TTL {
		e.Failover = impossible("etcd does not answer "+s.Member.Name+", so what it knows of the others is out of date", "")
	}
	return e
}

func (s *server) serveExplain(w http.ResponseWriter, _ *http.Request) {
	writeDocument(w, s.node.Snapshot().explain(time.Now()))
}
