package api

import (
	"net/http"
	"time"

	"github.com/pgbaton/pgbaton/internal/clock"
)

func (s *server) scheduleRestart(order restart) error {
	s.scheduling.Lock()
	defer s.scheduling.Unlock()
	snapshot := s.node.Snapshot()
	started := timestamp(snapshot.Status.Postgres.StartedAt)
	switch {
	case snapshot.settings().Paused:
		return failure(http.StatusInternalServerError, "Can't schedule restart in the paused state")
	case s.scheduled != nil:
		return failure(http.StatusConflict, "Another restart is already scheduled, for %s; cancel it first", s.scheduled.Schedule)
	case started == nil:
		return failure(http.StatusServiceUnavailable, "Can't schedule restart while PostgreSQL does not answer")
	}
	order.Schedule, order.StartedAt = order.at.Format(ScheduleFormat), *started
	s.scheduled = &order
	s.node.ShowScheduledRestart(&order.ScheduledRestart)
	go s.restartWhenDue(&order)
	return nil
}

// restartWhenDue looks at the wall clock again and again, since that may be set meanwhile.
func (s *server) restartWhenDue(order *restart) {
	for clock.Sleep(s.running, lookInterval) && s.scheduledRestart() == order {
		snapshot := s.node.Snapshot()
		switch started := timestamp(snapshot.Status.Postgres.StartedAt); {
		case started == nil:
		case *started != order.StartedAt && s.unschedule(order):
			s.log.Info("dropping the scheduled restart: PostgreSQL has restarted since it was asked for")
		case !snapshot.settings().Paused && !time.Now().Before(order.at) && s.unschedule(order):
			if err := s.restart(s.running, *order); err != nil {
				s.log.Warn("the scheduled restart did not succeed", "reason", err)
			}
		}
	}
}

func (s *server) scheduledRestart() *restart {
	s.scheduling.Lock()
	defer s.scheduling.Unlock()
	return s.scheduled
}

// unschedule is true for only one of those who race to cancel an order or to carry it out.
func (s *server) unschedule(order *restart) bool {
	s.scheduling.Lock()
	defer s.scheduling.Unlock()
	if order == nil || s.scheduled != order {
		return false
	}
	s.scheduled = nil
	s.node.ShowScheduledRestart(nil)
	return true
}

func (s *server) deleteRestart(_ http.ResponseWriter, r *http.Request) (reply, error) {
	if !s.unschedule(s.scheduledRestart()) {
		return reply{}, failure(http.StatusNotFound, "no restarts are scheduled")
	}
	s.log.Info("the scheduled restart was cancelled", "client", r.RemoteAddr)
	return done("scheduled restart deleted"), nil
}
