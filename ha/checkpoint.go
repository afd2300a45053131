package ha

import (
	"time"
)

// checkpointState tracks forced checkpoints by the turn that they began in.
type checkpointState struct {
	checkpointing, checkpointed uint64
	checkpointRetry             retry
}

// checkpointedSince reports whether a checkpoint that began in or after a turn
// has finished, and if not sees to one.
func (n *Node) checkpointedSince(turn uint64) bool {
	s := &n.server
	if s.checkpointed >= turn {
		return true
	}
	if s.checkpointing == 0 && !n.before(s.checkpointRetry.at) {
		s.checkpointing = n.turn
		n.do(Checkpoint{NewSegment: n.switchover != nil})
	}
	return false
}

func (e Checkpointed) applyTo(n *Node) {
	s := &n.server
	if e.Err == nil {
		s.checkpointed = s.checkpointing
	}
	s.checkpointing = 0
	s.checkpointRetry.record(n.now, e.Err, 50*time.Millisecond, 2*time.Second)
}

// awaitsCheckpoint holds back a planned stop: with little left to write, the shutdown is quick.
func (n *Node) awaitsCheckpoint(asked moment) bool {
	return !n.checkpointedSince(asked.turn) && n.server.checkpointRetry.err == nil && n.within(checkpointWait, asked.at)
}
