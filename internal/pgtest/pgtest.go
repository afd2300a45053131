// Package pgtest has what tests need to run real PostgreSQL servers.
package pgtest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"

	"github.com/pgbaton/pgbaton/internal/pginstall"
)

var findBinDir = sync.OnceValues(pginstall.Find)

// BinDir returns the directory of PostgreSQL's programs; PG_BIN picks the
// version. Without PostgreSQL the test fails rather than skips.
func BinDir(t testing.TB) string {
	t.Helper()
	dir, err := findBinDir()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// These ports lie below the ones that Linux gives to outgoing connections.
const firstPort, portCount = 20000, 12000

// FreePort returns a TCP port that nothing listens on, and that no other call,
// in any process, returns before the test ends.
func FreePort(t testing.TB) int {
	t.Helper()
	for range portCount {
		port := firstPort + rand.IntN(portCount)
		// An abstract socket is a host-wide lock that leaves nothing behind.
		claim, err := net.Listen("unix", fmt.Sprintf("@pgbaton-test-port-%d", port))
		if err != nil {
			continue
		}
		if isFree(port) {
			t.Cleanup(func() { _ = claim.Close() })
			return port
		}
		_ = claim.Close()
	}
	t.Fatalf("no free port from %d to %d", firstPort, firstPort+portCount-1)
	return 0
}

// isFree binds without listening: a child forked meanwhile briefly shares the
// socket, and a listening one would keep the port from its real user.
func isFree(port int) bool {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(fd) }()
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port}) == nil
}
