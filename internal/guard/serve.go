package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgbaton/pgbaton/internal/clock/mono"
)

func listen(runDir, dataDir string) (*net.UnixListener, error) {
	dir, err := os.Open(runDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	addr := socketAddr(dir, dataDir)
	_ = os.Remove(addr.Name) // a dead guard's; any other trouble shows below
	listener, err := net.ListenUnix(network, addr)
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", runDir, err)
	}
	return listener, os.Chmod(addr.Name, 0o600)
}

// currentDeadline keeps the previous agent's deadline until a new agent sets one.
func (g *guard) currentDeadline() mono.Instant {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.readCell()
	return g.deadline
}

func (g *guard) readCell() {
	if g.cell == nil {
		return
	}
	if told := g.cell.load(); told != untold {
		g.deadline = told
	}
}

func (g *guard) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(lookEvery) // out of descriptors or memory
			continue
		}
		if err := g.attach(conn); err != nil {
			g.log.act("accept an agent", err)
			_ = conn.Close()
			continue
		}
		go g.serve(conn)
	}
}

// attach takes the agent's cell. Agents attach in turn, so the newest one's stays.
func (g *guard) attach(conn *net.UnixConn) error {
	if _, err := peerPid(conn); err != nil {
		return err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, len(lookAtDeadline)), control)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return errors.New("it sent no deadline")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return errors.New("it sent no deadline")
	}
	defer func() { _ = unix.Close(fds[0]) }()
	cell, err := mapCell(fds[0])
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.readCell()
	g.cell = cell
	g.enforcer.poke()
	return nil
}

// serve never waits for the loop, so a start that hangs delays no announcement.
func (g *guard) serve(conn *net.UnixConn) {
	g.agents.Add(1)
	g.attached.Store(true)
	defer func() {
		_ = conn.Close()
		g.enforcer.poke()
		g.agents.Add(-1)
		g.tasks <- func() {} // has the loop count again
	}()
	for packet := make([]byte, maxMessage); ; {
		var req request
		if n, err := conn.Read(packet); err != nil || json.Unmarshal(packet[:n], &req) != nil {
			return
		}
		g.enforcer.poke() // an announcement may have found no room behind this packet
		if req.ID != 0 {
			go g.respond(conn, req)
		}
	}
}

func (g *guard) respond(conn *net.UnixConn, req request) {
	answered := make(chan reply, 1)
	g.tasks <- func() { answered <- g.answer(req) }
	rep := <-answered
	rep.ID = req.ID
	if json.NewEncoder(conn).Encode(rep) != nil {
		_ = conn.Close() // which ends serve
	}
}
