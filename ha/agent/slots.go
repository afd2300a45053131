package agent

func (a *agent) startPermanentSlots() {}
