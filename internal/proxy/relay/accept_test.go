package relay

import (
	"testing"
)

// silentClient returns a client that the relay has accepted before it has spoken.
func (f fixture) silentClient() peer {
	before := f.Stats.Accepted[Primary].Load()
	client := f.client(Primary)
	eventually(f.t, "it is accepted", func() bool { return f.Stats.Accepted[Primary].Load() > before })
	f.inFirstLoop(func() {})
	return client
}

func (f fixture) expectDialled(to fakeServer, want int) {
	f.t.Helper()
	var got int
	f.inFirstLoop(func() { got = f.loadOf(to.Server).sessions })
	if got != want {
		f.t.Fatalf("%s has %d connections, not %d", to.Name, got, want)
	}
}

func TestAHeadStartIsUsedButBindsNothing(t *testing.T) {
	a, b := newServer(t, "a"), newServer(t, "b")
	f := start(t, Options{}, a.leads())
	first := f.silentClient()
	f.expectDialled(a, 1)
	first.say(hello)
	a.next().expect(hello).say([]byte("R"))
	first.expect([]byte("R"))
	if n := a.accepted.Load(); n != 1 {
		t.Errorf("one session took %d connections", n)
	}

	canceller, request := f.silentClient(), packet(cancelCode, "pid, key")
	canceller.say(request)
	must(t, a.next().expect(request).Close())
	canceller.endsWith("")

	late := f.silentClient()
	f.Route(&Routes{Leader: a.Server})
	f.expectDialled(a, 1)
	late.say(hello)
	eventually(t, "it is held", func() bool { return f.Stats.Held[Primary].Load() == 1 })
	f.Route(b.leads())
	b.next().expect(hello)
}

func TestNoHeadStartGetsPastTheRules(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{MaxConnections: 1}, a.leads())
	early, surplus := f.silentClient(), f.silentClient()
	f.expectDialled(a, 1)

	routes := a.leads()
	routes.Trust = map[Server]Trust{a.Server: {Ident: true}}
	f.Route(routes)
	f.expectDialled(a, 0)
	early.say(hello).endsWith(invalidAuthorization)
	surplus.say(hello).endsWith(invalidAuthorization)
	f.silentClient()
	f.expectDialled(a, 0)
}

func TestACrowdThatConnectsBeforeItSpeaksIsServed(t *testing.T) {
	a := newServer(t, "a")
	f := start(t, Options{}, a.leads())
	var crowd []peer
	for range maxHeadStarts + 1 {
		crowd = append(crowd, f.silentClient())
	}
	f.expectDialled(a, maxHeadStarts)
	f.inFirstLoop(func() { f.crowdedAt = f.crowdedAt.Add(patience) }) // a busy machine may need a longer grace
	for range maxStrangers {
		crowd = append(crowd, f.client(Primary))
	}
	eventually(t, "the relay takes no more", func() (resting bool) {
		f.inFirstLoop(func() { resting = f.resting })
		return resting
	})
	for _, client := range crowd {
		client.say(hello)
	}
	for range crowd {
		a.next().expect(hello)
	}
}
