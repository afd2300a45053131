package sim

import "time"

// etcdSite is etcd's place in the network, beside the hosts' indexes.
const etcdSite = maxHosts

// A network says what gets through. Its fields count the faults in force, so
// that those may overlap.
type network struct {
	// cut loses packets silently, in one direction.
	cut [maxHosts + 1][maxHosts + 1]int
	// flaky loses, delays and repeats the messages of agents.
	flaky int
}

func (w *world) reaches(from, to int) bool { return w.net.cut[from][to] == 0 }

func (w *world) connected(a, b int) bool { return w.reaches(a, b) && w.reaches(b, a) }

func (w *world) latency() time.Duration {
	if w.net.flaky > 0 && w.oneIn(4) {
		return w.between(10*ms, 3*time.Second)
	}
	return w.between(ms/4, 2*ms)
}

// copies is how many times a message arrives.
func (w *world) copies(from, to int) int {
	switch {
	case !w.reaches(from, to), w.net.flaky > 0 && w.oneIn(5):
		return 0
	case w.net.flaky > 0 && w.oneIn(5):
		return 2
	}
	return 1
}

// stir lets whatever waited on the network or on another process try again.
func (w *world) stir() {
	w.etcd.notify()
	w.stirReplication()
}
