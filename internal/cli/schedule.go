package cli

import (
	"fmt"
	"time"

	"github.com/pgbaton/pgbaton/api"
)

// parseSchedule reads an ISO 8601 time, in zone unless it names one. "now" is the zero time.
func parseSchedule(text string, zone *time.Location) (time.Time, error) {
	if text == "now" {
		return time.Time{}, nil
	}
	if at, _, ok := api.ParseTime(text, zone); ok {
		return at, nil
	}
	return time.Time{}, fmt.Errorf("cannot read %q as a time; write it like 2030-01-31T02:00+01:00, or write now", text)
}

// fillSchedule asks when, unless text says. It returns the time as members take it, or nothing for now.
func (s *session) fillSchedule(text, action string) (string, error) {
	example := time.Now().Add(time.Hour).Format("2006-01-02T15:04")
	if err := s.fill(&text, fmt.Sprintf("When should the %s take place (e.g. %s) ", action, example), "now"); err != nil {
		return "", err
	}
	switch at, err := parseSchedule(text, time.Local); {
	case err != nil || text == "now":
		return "", err
	case at.Before(time.Now()):
		return "", fmt.Errorf("cannot schedule a %s in the past: %s", action, at.Format(api.ScheduleFormat))
	case s.View.Settings.Paused:
		return "", fmt.Errorf("cannot schedule a %s in a paused cluster; run `pgbatonctl resume` first", action)
	default:
		return at.Format(api.ScheduleFormat), nil
	}
}
