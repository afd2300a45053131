package relay

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	bufferBytes = 64 << 10
	maxEvents   = 256
	forever     = -time.Millisecond
	// longestRawWait bounds a wait that the runtime fails to interrupt.
	longestRawWait = 100 * time.Millisecond
	// rawWaits is how many waits in a row may bring nothing before a loop gives its processor back.
	rawWaits = 2
)

// An end is one socket.
type end struct {
	fd      int
	serial  int32
	session *session
	// events are those that epoll watches for.
	events uint32
	// unsent is what the socket would not take. Until it has, the other end is not read.
	unsent []byte
	// mute says that it is read no more.
	mute bool
}

// A loop is one goroutine's epoll set. Other goroutines reach its sockets only by post.
type loop struct {
	// handle serves a socket that is ready, and close ends a session.
	handle func(*end, uint32)
	close  func(*session)
	warn   func(message string, args ...any)
	stats  *Stats
	// fromClients and fromServers are bytes, by Port. Each loop counts its own, so that cores share nothing.
	fromClients, fromServers [2]atomic.Int64

	mailMu sync.Mutex
	mail   []func()
	// bell wakes the loop for its mail; it is nil once closed.
	bell *end

	epoll int
	// ends are by descriptor.
	ends   []*end
	serial int32
	events []unix.EpollEvent
	buffer []byte
	// emptyWaits counts the waits in a row that have brought nothing.
	emptyWaits int
	// unwatched are the sessions with a socket that epoll has refused.
	unwatched []*session
	stopped   bool
}

func newLoop(stats *Stats, warn func(string, ...any)) (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot make an epoll set: %w", err)
	}
	l := &loop{stats: stats, warn: warn, epoll: epoll, events: make([]unix.EpollEvent, maxEvents), buffer: make([]byte, bufferBytes)}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		l.bell = l.newEnd(bell, nil)
		err = l.control(l.bell, unix.EPOLLIN)
	}
	if err != nil {
		l.release()
		return nil, fmt.Errorf("cannot watch an eventfd: %w; see fs.epoll.max_user_watches", err)
	}
	return l, nil
}

// post has the loop run a task, after those posted before. It does not block.
func (l *loop) post(task func()) {
	l.mailMu.Lock()
	defer l.mailMu.Unlock()
	if l.bell == nil {
		return
	}
	if l.mail = append(l.mail, task); len(l.mail) == 1 {
		ring(l.bell.fd)
	}
}

func (l *loop) readMail() {
	l.mailMu.Lock()
	mail := l.mail
	l.mail = nil
	hush(l.bell.fd)
	l.mailMu.Unlock()
	for _, task := range mail {
		task()
		l.closeUnwatched()
	}
}

// serve waits once, and handles what is ready.
func (l *loop) serve(timeout time.Duration) {
	for _, event := range l.await(timeout) {
		switch e := l.ends[event.Fd]; {
		case e == nil || e.serial != event.Pad:
			// It was closed or moved, and its descriptor perhaps reused, earlier in the batch.
		case e == l.bell:
			l.readMail()
		default:
			l.handle(e, event.Events)
			l.closeUnwatched()
		}
	}
}

func (l *loop) await(timeout time.Duration) []unix.EpollEvent {
	var n int
	if l.emptyWaits < rawWaits {
		if timeout == forever {
			timeout = longestRawWait
		}
		n = awaitRaw(l.epoll, l.events, timeout)
	} else {
		n, _ = unix.EpollWait(l.epoll, l.events, int(timeout.Milliseconds())) // fails only when interrupted
	}
	if n <= 0 {
		l.emptyWaits++
		return nil
	}
	l.emptyWaits = 0
	return l.events[:n]
}

func (l *loop) newEnd(fd int, s *session) *end {
	e := &end{fd: fd, session: s}
	l.take(e)
	return e
}

// take makes a socket that no loop watches this one's.
func (l *loop) take(e *end) {
	if e.fd >= len(l.ends) {
		l.ends = append(l.ends, make([]*end, e.fd+1-len(l.ends))...)
	}
	l.serial++
	e.serial, l.ends[e.fd] = l.serial, e
}

// control sets the events to wake for. A socket with none leaves the set, which would report its hang-up for ever.
func (l *loop) control(e *end, events uint32) error {
	operation := unix.EPOLL_CTL_MOD
	switch {
	case events == e.events:
		return nil
	case e.events == 0:
		operation = unix.EPOLL_CTL_ADD
	case events == 0:
		operation = unix.EPOLL_CTL_DEL
	}
	err := unix.EpollCtl(l.epoll, operation, e.fd, &unix.EpollEvent{Events: events, Fd: int32(e.fd), Pad: e.serial})
	if err == nil {
		e.events = events
	}
	return err
}

// watch is control for a session's socket. On failure the session is closed,
// since nothing would ever wake it, but not under the feet of the caller.
func (l *loop) watch(e *end, events uint32) bool {
	err := l.control(e, events)
	if err != nil {
		l.warn("closing a connection that cannot be watched; see fs.epoll.max_user_watches", "error", err)
		l.unwatched = append(l.unwatched, e.session)
	}
	return err == nil
}

func (l *loop) closeUnwatched() {
	for _, s := range l.unwatched {
		if s.phase != closed {
			l.close(s)
		}
	}
	l.unwatched = nil
}

func (l *loop) closeEnd(e *end) {
	if e != nil {
		l.ends[e.fd] = nil
		closeSocket(e.fd)
	}
}

func (l *loop) release() {
	l.mailMu.Lock()
	defer l.mailMu.Unlock()
	l.bell = nil
	for _, e := range l.ends {
		l.closeEnd(e)
	}
	_ = unix.Close(l.epoll)
}
