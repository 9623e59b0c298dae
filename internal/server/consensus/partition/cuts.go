package partition

import (
	"strings"

	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
)

// flow is one direction of a connection. port is the proxy's address, and the rest are TLS server names.
type flow struct{ port, caller, sender, receiver string }

// cut selects flows. An empty field matches any.
type cut struct {
	flow
	// member is the sender or the receiver.
	member string
}

func (c cut) stops(f flow) bool {
	matches := func(want, got string) bool { return want == "" || want == got }
	onlyPort := c == cut{flow: flow{port: c.port}}
	return (onlyPort || f.betweenMembers()) && matches(c.port, f.port) && matches(c.caller, f.caller) &&
		matches(c.sender, f.sender) && matches(c.receiver, f.receiver) && (matches(c.member, f.sender) || c.member == f.receiver)
}

func (f flow) betweenMembers() bool {
	_, senderDomain, _ := strings.Cut(f.sender, ".")
	_, receiverDomain, _ := strings.Cut(f.receiver, ".")
	return f.sender != f.receiver && senderDomain == receiverDomain
}

// Isolate cuts every link between a member and the others, in both directions.
func (n *Network) Isolate(peerAddress string) { n.add(cut{member: embedded.PeerName(peerAddress)}) }

// Heal undoes Isolate.
func (n *Network) Heal(peerAddress string) { n.remove(cut{member: embedded.PeerName(peerAddress)}) }

// Mute holds back all that a member sends to the others. It still hears them on the connections that are open.
func (n *Network) Mute(peerAddress string) (heal func()) {
	return n.add(cut{flow: flow{sender: embedded.PeerName(peerAddress)}})
}

// Deafen holds back all that the others send to a member. They still hear it on the connections that are open.
func (n *Network) Deafen(peerAddress string) (heal func()) {
	return n.add(cut{flow: flow{receiver: embedded.PeerName(peerAddress)}})
}

// Block holds back every connection through the proxy at listen, those of ordinary clients too.
func (n *Network) Block(listen string) (heal func()) { return n.add(cut{flow: flow{port: listen}}) }

// BlockFrom holds back the connections that one member makes through the proxy at listen.
func (n *Network) BlockFrom(peerAddress, listen string) (heal func()) {
	return n.add(cut{flow: flow{port: listen, caller: embedded.PeerName(peerAddress)}})
}

func (n *Network) add(c cut) (heal func()) {
	n.init()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cuts[c] == nil {
		n.cuts[c] = make(chan struct{})
	}
	return func() { n.remove(c) }
}

func (n *Network) remove(c cut) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if healed := n.cuts[c]; healed != nil {
		close(healed)
		delete(n.cuts, c)
	}
}

// await blocks while the flow is cut, and reports whether the network is still open.
func (n *Network) await(f flow) bool {
	for healed := n.findCut(f); healed != nil; healed = n.findCut(f) {
		select {
		case <-healed:
		case <-n.ctx.Done():
			return false
		}
	}
	return true
}

func (n *Network) findCut(f flow) (healed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c, healed := range n.cuts {
		if c.stops(f) {
			return healed
		}
	}
	return nil
}
