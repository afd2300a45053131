package datadir

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/pgbaton/pgbaton/internal/wal"
)

// The layout of WAL pages, which is the same in every supported version.
const (
	shortPageHeader   = 24
	longPageHeader    = 40
	pageAddressOffset = 8
	recordAlignment   = 8
)

// Geometry is how a cluster's WAL is cut into files and pages.
type Geometry struct{ SegmentSize, PageSize uint64 }

// SegmentStart returns the first position of the segment that holds lsn.
func (g Geometry) SegmentStart(lsn wal.LSN) wal.LSN { return lsn - lsn%wal.LSN(g.SegmentSize) }

func (g Geometry) segmentEnd(lsn wal.LSN) wal.LSN {
	return g.SegmentStart(lsn) + wal.LSN(g.SegmentSize)
}

func (g Geometry) pageStart(lsn wal.LSN) wal.LSN { return lsn - lsn%wal.LSN(g.PageSize) }

// SegmentName returns the name of the file that holds a position.
func (g Geometry) SegmentName(p wal.Position) string {
	return fmt.Sprintf("%08X%08X%08X", uint32(p.Timeline), uint64(p.LSN)>>32, uint64(uint32(p.LSN))/g.SegmentSize)
}

// ParseSegmentName returns where a segment file starts.
func (g Geometry) ParseSegmentName(name string) (start wal.Position, ok bool) {
	if len(name) != 24 {
		return wal.Position{}, false
	}
	timeline, timelineErr := strconv.ParseUint(name[:8], 16, 32)
	number, numberErr := strconv.ParseUint(name[8:], 16, 64)
	lsn := number>>32<<32 + uint64(uint32(number))*g.SegmentSize
	return wal.Position{Timeline: wal.Timeline(timeline), LSN: wal.LSN(lsn)}, timelineErr == nil && numberErr == nil
}

// skipHeader returns where content starts at lsn: past the header, if a page starts there.
func (g Geometry) skipHeader(lsn wal.LSN) wal.LSN {
	switch lsn {
	case g.SegmentStart(lsn):
		return lsn + longPageHeader
	case g.pageStart(lsn):
		return lsn + shortPageHeader
	}
	return lsn
}

// recordEnd spells a record's end as the server does in a history file: aligned,
// and before any page header that follows.
func (g Geometry) recordEnd(start wal.LSN, length uint64) wal.LSN {
	at, left := start, wal.LSN(length+recordAlignment-1)/recordAlignment*recordAlignment
	for left > 0 {
		at = g.skipHeader(at)
		step := min(left, g.pageStart(at)+wal.LSN(g.PageSize)-at)
		at, left = at+step, left-step
	}
	return at
}

// Geometry returns that of the data last described, or PostgreSQL's default.
func (d *Dir) Geometry() Geometry {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.geometry
}

// SegmentSize returns the size of a WAL file.
func (d *Dir) SegmentSize() uint64 { return d.Geometry().SegmentSize }

// WALDir returns the path of pg_wal.
func (d *Dir) WALDir() string { return d.inData("pg_wal") }

// SegmentPath returns the path of the file that would hold a position.
func (d *Dir) SegmentPath(p wal.Position) string {
	return filepath.Join(d.WALDir(), d.Geometry().SegmentName(p))
}

// peek reads eight bytes of WAL, which are zero if the file is missing or short.
func (d *Dir) peek(p wal.Position) (word [8]byte, err error) {
	file, err := os.Open(d.SegmentPath(p))
	if err != nil {
		return word, ignoreMissing(err)
	}
	defer func() { _ = file.Close() }()
	if _, err = file.ReadAt(word[:], int64(uint64(p.LSN)%d.SegmentSize())); errors.Is(err, io.EOF) {
		return [8]byte{}, nil
	}
	return word, err
}

// Written reports whether the page that holds a position has been written. In a
// preallocated or recycled file, its header has no address or an older one.
func (d *Dir) Written(p wal.Position) (bool, error) {
	page := d.Geometry().pageStart(p.LSN)
	word, err := d.peek(wal.Position{Timeline: p.Timeline, LSN: page + pageAddressOffset})
	return page != 0 && binary.NativeEndian.Uint64(word[:]) == uint64(page), err
}

// WrittenLength returns how far into a segment its last written page ends.
func (d *Dir) WrittenLength(start wal.Position) (int64, error) {
	file, err := os.Open(d.SegmentPath(start))
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	g := d.Geometry()
	var address [8]byte
	for end := int64(g.SegmentSize); end > 0; end -= int64(g.PageSize) {
		page := end - int64(g.PageSize)
		if _, err := file.ReadAt(address[:], page+pageAddressOffset); err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if binary.NativeEndian.Uint64(address[:]) == uint64(start.LSN)+uint64(page) {
			return end, nil
		}
	}
	return 0, nil
}

// claimedLength returns the length that a record after end claims, or zero.
func (d *Dir) claimedLength(end wal.Position) (uint64, error) {
	if written, err := d.Written(end); !written {
		return 0, err
	}
	word, err := d.peek(wal.Position{Timeline: end.Timeline, LSN: d.Geometry().skipHeader(end.LSN)})
	return uint64(binary.NativeEndian.Uint32(word[:])), err
}

// Torn reports whether the last whole record, which ends at end, is followed by
// a fragment that fills its segment and is meant to go on in the next.
func (d *Dir) Torn(ctx context.Context, end wal.Position) (bool, error) {
	if err := d.learnGeometry(ctx); err != nil {
		return false, err
	}
	g := d.Geometry()
	boundary := g.segmentEnd(end.LSN)
	if filled, err := d.Written(wal.Position{Timeline: end.Timeline, LSN: boundary - 1}); !filled {
		return false, err
	}
	length, err := d.claimedLength(end)
	return g.recordEnd(end.LSN, length) > boundary, err
}

func (d *Dir) learnGeometry(ctx context.Context) (err error) {
	if d.recall() == nil {
		_, err = d.Describe(ctx)
	}
	return err
}
