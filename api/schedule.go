package api

import (
	"net/http"
	"strings"
	"time"
)

// ScheduleFormat is how Patroni writes a time to come.
const ScheduleFormat = "2006-01-02T15:04:05.999999-07:00"

// ParseTime reads a time in ISO 8601. One that names no zone is taken to be in local.
func ParseTime(text string, local *time.Location) (at time.Time, zoned, ok bool) {
	plain := strings.NewReplacer(" +", "+", " -", "-", " Z", "Z", " UTC", "Z", "UTC", "Z", " ", "T").
		Replace(strings.Join(strings.Fields(strings.ToUpper(text)), " "))
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02T15", "20060102T150405", "20060102T1504", time.DateOnly} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			if at, err := time.ParseInLocation(layout+zone, plain, local); err == nil {
				return at, zone != "", true
			}
		}
	}
	return time.Time{}, false, false
}

// parseSchedule reads a future time that names its zone.
func parseSchedule(text string, now time.Time) (time.Time, error) {
	const example = "write one such as 2030-01-31T02:00:00+01:00"
	switch at, zoned, ok := ParseTime(text, time.UTC); {
	case !ok:
		return time.Time{}, failure(http.StatusUnprocessableEntity, "Unable to parse the scheduled time %q; "+example, text)
	case !zoned:
		return time.Time{}, failure(http.StatusBadRequest, "Timezone information is mandatory for a schedule; "+example)
	case at.Before(now):
		return time.Time{}, failure(http.StatusUnprocessableEntity, "Cannot schedule in the past; it is now %s", now.Format(time.RFC3339))
	default:
		return at, nil
	}
}
