package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgbaton/pgbaton/internal/durable"
	"github.com/pgbaton/pgbaton/internal/wal"
)

// HistoryTimeline returns the timeline that a history file is named for, or zero.
func HistoryTimeline(name string) wal.Timeline {
	number, isHistory := strings.CutSuffix(name, ".history")
	timeline, err := strconv.ParseUint(number, 16, 32)
	if !isHistory || len(number) != 8 || err != nil {
		return 0
	}
	return wal.Timeline(timeline)
}

// HistoryName returns the name of a timeline's history file.
func HistoryName(timeline wal.Timeline) string { return fmt.Sprintf("%08X.history", uint32(timeline)) }

// NewestHistory reads the history file with the highest number in a WAL
// directory, passing over those that only hold a number.
func NewestHistory(walDir string) (wal.History, error) {
	newest, _, err := newestTimeline(walDir)
	if err != nil {
		return nil, err
	}
	return ReadHistory(walDir, newest)
}

// skipped is the whole history file of a timeline whose number is taken elsewhere.
const skipped = "# pgbaton: this number was taken in the archive\n"

// newestTimeline also returns the paths of the skipped numbers above it.
func newestTimeline(walDir string) (newest wal.Timeline, skippedAbove []string, err error) {
	entries, err := os.ReadDir(walDir)
	for _, entry := range slices.Backward(entries) {
		if timeline := HistoryTimeline(entry.Name()); timeline != 0 {
			path := filepath.Join(walDir, entry.Name())
			if content, err := os.ReadFile(path); string(content) != skipped {
				return timeline, skippedAbove, err
			}
			skippedAbove = append(skippedAbove, path)
		}
	}
	return 1, skippedAbove, err
}

// SkipTimeline keeps the next promotion from using a number. The file stays,
// since standbys ask for the history of every number up to the primary's.
func (d *Dir) SkipTimeline(timeline wal.Timeline) error {
	return durable.WriteFile(filepath.Join(d.WALDir(), HistoryName(timeline)), []byte(skipped), 0o600)
}

// ForgetSkippedTimelines undoes SkipTimeline where no promotion followed it. A
// standby would take such a number for its target, and fail to start.
func (d *Dir) ForgetSkippedTimelines() error {
	_, paths, err := newestTimeline(d.WALDir())
	for _, path := range paths {
		err = errors.Join(err, removeDurably(path))
	}
	return err
}

// ReadHistory reads the history of one timeline from a WAL directory.
func ReadHistory(walDir string, timeline wal.Timeline) (wal.History, error) {
	if timeline == 1 {
		return wal.ParseHistory(timeline, "")
	}
	content, err := os.ReadFile(filepath.Join(walDir, HistoryName(timeline)))
	if err != nil {
		return nil, err
	}
	return wal.ParseHistory(timeline, string(content))
}
