package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
	"github.com/pgbaton/pgbaton/internal/cluster"
	"github.com/pgbaton/pgbaton/internal/pgstate"
	"github.com/pgbaton/pgbaton/internal/wal"
)

const (
	watchPath = "/watch"
	watchType = "application/x-ndjson"
	// watchKeepAlive is the longest that a stream is silent.
	watchKeepAlive = time.Second
)

// An Announcement is a line of /watch: all that a proxy needs to know of a member.
type Announcement struct {
	Scope    string `json:"scope"`
	Name     string `json:"name"`
	SystemID string `json:"system_id,omitempty"`
	// Address is PostgreSQL's host and port.
	Address string `json:"address"`
	// Term is the newest that the member knows, and Leader the member that took over in it.
	Term     uint64       `json:"term"`
	Leader   string       `json:"leader,omitempty"`
	Timeline wal.Timeline `json:"timeline,omitempty"`
	// These are the answers of /primary, /standby-leader and /replica.
	Writable      bool `json:"writable"`
	StandbyLeader bool `json:"standby_leader,omitempty"`
	Readable      bool `json:"readable"`
	// Opening says that it has been promoted and takes logins, and that commits wait until it is Writable.
	Opening bool `json:"opening,omitempty"`
	// Location is how much WAL it has written or received.
	Location wal.LSN      `json:"location,omitempty"`
	Lag      *cluster.Lag `json:"lag,omitempty"`
	// Members are the REST URLs of all the members that it knows.
	Members []string `json:"members"`
	// Passwordless is nil while the member cannot tell.
	Passwordless *Passwordless `json:"passwordless,omitempty"`
}

func announce(p probe) Announcement {
	a := Announcement{
		Scope: p.Scope, Name: p.Member.Name, SystemID: p.Status.SystemID, Timeline: p.Member.Timeline,
		Writable: isPrimary(p), StandbyLeader: isStandbyLeader(p), Readable: isReplica(p), Opening: isOpening(p),
		Location: p.Member.Location, Members: MemberURLs(p.View, p.Record),
	}
	if address, err := url.Parse(p.Member.ConnURL); err == nil {
		a.Address = address.Host
	}
	if p.Record != nil {
		a.Term, a.Leader, a.SystemID = p.Record.Term, p.Record.Leader.Name, p.Record.SystemID
	}
	if p.Status.LagKnown {
		a.Lag = &p.Status.Lag
	}
	return a
}

// MemberURLs returns where the members in a view and a record, either of which may be nil, serve REST.
func MemberURLs(view *cluster.View, record *cluster.Record) []string {
	urls := []string{}
	add := func(apiURL string) {
		if parsed, err := url.Parse(apiURL); err == nil && parsed.Host != "" {
			urls = append(urls, parsed.Scheme+"://"+parsed.Host)
		}
	}
	if view != nil {
		for _, member := range view.Members {
			add(member.APIURL)
		}
	}
	if record != nil {
		for _, member := range record.Members {
			add(member.APIURL)
		}
	}
	slices.Sort(urls)
	return slices.Compact(urls)
}

// serveWatch sends an announcement whenever that changes, and between them empty lines.
func (s *server) serveWatch(w http.ResponseWriter, r *http.Request) {
	ctx, leave := s.watches.enter(r.Context(), clientAddress(r))
	if leave == nil {
		writeError(w, failure(http.StatusTooManyRequests, "This member serves %d watches already; close some, or use its health checks", maxWatches))
		return
	}
	defer leave()
	spareConnection(r)
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Time{}) // were it to fail, the stream would end early, and be opened again
	w.Header().Set("Content-Type", watchType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Connection", "close")

	var (
		said   []byte
		saidAt time.Time
		access *pgstate.Access
	)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		p := probe{Snapshot: s.node.Snapshot(), now: clock.Now()}
		if seen := p.Status.Postgres; seen.State == pgstate.Primary || seen.State == pgstate.Standby || seen.State == pgstate.Stopped {
			access = seen.Access // a server that is merely slow to answer keeps its rules
		}
		announcement := announce(p)
		announcement.Passwordless = passwordlessFor(clientAddress(r), access, OwnNetworks)
		line, _ := json.Marshal(announcement) // it holds only what JSON can
		if bytes.Equal(line, said) {
			line = nil
		} else {
			said = line
		}
		if line != nil || time.Since(saidAt) >= watchKeepAlive {
			saidAt = time.Now()
			_ = control.SetWriteDeadline(saidAt.Add(clientPatience))
			if _, err := w.Write(append(line, '\n')); cmp.Or(err, control.Flush()) != nil {
				return
			}
		}
		wait := watchKeepAlive - time.Since(saidAt)
		if isLeader(p) {
			// Authority runs out even if the loop is stuck.
			wait = min(wait, p.Status.LeadsUntil.Sub(p.now))
		}
		timer.Reset(wait)
		select {
		case <-p.Superseded:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}
