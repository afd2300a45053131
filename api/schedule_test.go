package api

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	local, want := time.FixedZone("", 2*60*60), time.Date(2030, 1, 31, 1, 0, 0, 0, time.UTC)
	for text, wantZoned := range map[string]bool{
		"2030-01-31t01:00z": true, " 2030-01-31  01:00:00 UTC": true, "2030-01-31T02:00 +01:00": true, "20300131T0200+01": true,
		"2030-01-31 -0100": true, "2030-01-31T01:00:00.000 Z": true, "2030-01-31 03:00": false, "2030-01-31T03": false,
	} {
		if got, zoned, ok := ParseTime(text, local); !ok || zoned != wantZoned || !got.Equal(want) {
			t.Errorf("%q: got %v, zoned %v, ok %v", text, got, zoned, ok)
		}
	}
	for _, text := range []string{"", "2030-01-31T", "2030-01-31 03:00 PM", "2030-01-31 03:00 CET", "2030-01-31 03:00 UTC+1", "2030-02-31T03:00Z"} {
		if got, _, ok := ParseTime(text, local); ok {
			t.Errorf("%q passed for %v", text, got)
		}
	}
}
