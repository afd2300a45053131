package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/procs"
)

var errGuardGone = errors.New("the guard has exited")

// A link is a connection to one guard process.
type link struct {
	conn    *net.UnixConn
	process *procs.Process
	broken  chan struct{}
	lastID  atomic.Uint64
	waiting sync.Map // request ID to chan reply
}

// dial needs no answer from the guard, so a frozen one does not hold it up.
func dial(addr *net.UnixAddr, cellFile *os.File) (*link, error) {
	conn, err := net.DialUnix(network, nil, addr)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, broken: make(chan struct{})}
	pid, err := peerPid(conn)
	if err == nil {
		l.process, err = procs.Open(pid)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	// Success also shows that the process just opened is still the guard.
	if _, _, err := conn.WriteMsgUnix(lookAtDeadline, unix.UnixRights(int(cellFile.Fd())), nil); err != nil {
		l.close()
		return nil, err
	}
	go l.receive()
	return l, nil
}

// spawn returns once a new guard listens, or has failed.
func spawn(ctx context.Context, opts Options) error {
	ready, readyEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = ready.Close() }()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{os.Args[0], Command, opts.DataDir, opts.RunDir, opts.Grace.String()},
		// These save memory. With one processor, a fork that hangs on the disk would hold up the enforcer.
		Env: append(os.Environ(), "GOMAXPROCS=2", "GOGC=25"),
		Dir: "/", Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{readyEnd},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = cmd.Start()
	_ = readyEnd.Close()
	if err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	_, err = io.Copy(io.Discard, ready)
	return errors.Join(err, ctx.Err())
}

func (l *link) receive() {
	defer close(l.broken)
	for packet := make([]byte, maxMessage); ; {
		var rep reply
		if n, err := l.conn.Read(packet); err != nil || json.Unmarshal(packet[:n], &rep) != nil {
			return
		}
		if waiter, ok := l.waiting.LoadAndDelete(rep.ID); ok {
			waiter.(chan reply) <- rep
		}
	}
}

// send fails rather than wait for room in the socket.
func (l *link) send(packet []byte) error {
	raw, err := l.conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Send(int(fd), packet, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
	return errors.Join(closed, err)
}

// announce has the guard look at the deadline. It does so for any packet that
// waits in a full socket, and at the end of a connection.
func (l *link) announce() {
	if err := l.send(lookAtDeadline); err != nil && !errors.Is(err, unix.EAGAIN) {
		_ = l.conn.CloseWrite() // fails only if it has ended already
	}
}

var errTooLong = fmt.Errorf("its arguments and environment exceed %d bytes", maxMessage)

func (l *link) call(ctx context.Context, req request) (reply, error) {
	req.ID = l.lastID.Add(1)
	packet, err := json.Marshal(req)
	if err != nil {
		return reply{}, err
	}
	if len(packet) > maxMessage {
		return reply{}, errTooLong
	}
	answered := make(chan reply, 1)
	l.waiting.Store(req.ID, answered)
	defer l.waiting.Delete(req.ID)
	if err := l.send(packet); err != nil {
		return reply{}, err
	}
	select {
	case rep := <-answered:
		return rep, nil
	case <-l.broken:
		return reply{}, errGuardGone
	case <-ctx.Done():
		return reply{}, ctx.Err()
	}
}

// kill ends the guard, frozen or not. A postmaster that is its child gets SIGQUIT.
func (l *link) kill() {
	_ = l.process.Signal(syscall.SIGKILL) // fails only if it is gone
}

func (l *link) close() {
	_ = l.conn.Close()
	l.process.Close()
}
