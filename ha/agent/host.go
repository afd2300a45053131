package agent

// joinHost sets up what the agent owes to its machine, and returns what undoes that.
func (a *agent) joinHost() (leave func()) { return func() {} }
