package guard

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/procs"
)

// A guard outlives upgrades of the agent, so these messages may only grow. Each
// is one packet of JSON. The first on a connection carries the deadline's cell.
const (
	network    = "unixpacket"
	maxMessage = 128 << 10
)

// A request with neither Start nor StatusOf says to look at the deadline, and has no reply.
type request struct {
	ID       uint64   `json:"id,omitempty"`
	Start    *program `json:"start,omitempty"`
	StatusOf int      `json:"status_of,omitempty"`
}

var lookAtDeadline = []byte("{}")

type program struct {
	Path string   `json:"path"`
	Args []string `json:"args"`
	Env  []string `json:"env"`
}

type reply struct {
	ID     uint64             `json:"id"`
	Pid    int                `json:"pid,omitempty"`
	Status syscall.WaitStatus `json:"status,omitempty"`
	Error  string             `json:"error,omitempty"`
}

func fileName(dataDir, suffix string) string {
	sum := sha256.Sum256([]byte(procs.Resolve(dataDir)))
	return fmt.Sprintf("guard-%x.%s", sum[:6], suffix)
}

// socketAddr goes through the open directory, whose own path may be too long for a socket.
func socketAddr(runDir *os.File, dataDir string) *net.UnixAddr {
	return &net.UnixAddr{Net: network, Name: fmt.Sprintf("/proc/self/fd/%d/%s", runDir.Fd(), fileName(dataDir, "sock"))}
}

// peerPid returns the process at the other end, which must be this user's.
func peerPid(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(closed, err); err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() {
		return 0, fmt.Errorf("process %d belongs to user %d: run pgbaton as that user", peer.Pid, peer.Uid)
	}
	return int(peer.Pid), nil
}
