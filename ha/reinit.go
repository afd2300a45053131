package ha

import "errors"

// A reinitOrder is an operator's request to replace a standby's data.
type reinitOrder struct {
	fromLeader bool
	// cancels is the job that it does not wait for.
	cancels uint64
}

func (r Reinit) begin(n *Node, id uint64) error {
	f, s := &n.follower, &n.server
	copying := rewritesData(s.job)
	switch {
	case n.lead != nil || s.mayBePrimary() || n.leadsStandbyCluster():
		return errors.New("I am the leader, and cannot be reinitialized") //nolint:staticcheck // the pronoun
	case f.heartbeat == nil || !f.heartbeat.Heartbeat.Writable || !n.within(n.timeout(), f.heardAt):
		return errors.New("there is no leader in service to copy, so the data is left as it is")
	case n.occupied() != nil && (f.reinit == nil || !r.Force):
		return n.occupied()
	case copying && !r.Force:
		return errors.New("a clone or a rewind is already in progress")
	}
	f.reinit = &reinitOrder{fromLeader: r.FromLeader}
	if copying {
		f.reinit.cancels = s.jobID
	}
	n.do(Answer{ID: id})
	return nil
}

func (n *Node) reinitialize() Decision {
	const cause = "an operator asked for it"
	f := &n.follower
	f.needsRepair = true
	switch {
	case n.countsAsVoter():
		return awaitingDrop(cause)
	case !n.within(n.timeout(), f.heardAt):
		return troubled("waiting for %s: I need it to be reinitialized, but do not hear from it", f.heartbeat.From.Name)
	}
	if n.owesStart = true; n.server.running {
		return n.run(Stop{handoverGrace}, busy("stopping PostgreSQL to replace its data: %s", cause))
	}
	f.following = 0
	return n.clone(cause, false)
}
