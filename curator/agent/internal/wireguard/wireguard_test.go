package wireguard

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const someKey = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="

func node(key, address string, port uint32, cidrs ...string) *curatorv1.Node {
	net := &curatorv1.NodeClusterNetworking{WireguardPubkey: key, WireguardPort: port}
	for _, cidr := range cidrs {
		net.Prefixes = append(net.Prefixes, &curatorv1.NodeClusterNetworking_Prefix{Cidr: cidr})
	}
	return &curatorv1.Node{Id: "id", State: curatorv1.NodeState_NODE_STATE_UP, Clusternet: net, Status: &curatorv1.NodeStatus{ExternalAddress: address}}
}

func TestSection(t *testing.T) {
	const head, extra = "\n[Peer]\nPublicKey = " + someKey + "\n", "\nPresharedKey = x"
	for name, c := range map[string]struct {
		node *curatorv1.Node
		want string
	}{
		"IPv4":                {node(someKey, "192.0.2.1", 1, "10.192.0.0/24", "fd00::/64"), head + "Endpoint = 192.0.2.1:1\nAllowedIPs = 10.192.0.0/24, fd00::/64\n"},
		"IPv6":                {node(someKey, "2001:DB8::1", 65535), head + "Endpoint = [2001:db8::1]:65535\n"},
		"no port":             {node(someKey, "192.0.2.1", 0), head},
		"port too high":       {node(someKey, "192.0.2.1", 65537), head},
		"no address":          {node(someKey, "", 1), head},
		"no key":              {node("", "192.0.2.1", 1), ""},
		"line after the key":  {node(someKey+extra, "", 0), ""},
		"break in the key":    {node(someKey[:8]+"\n"+someKey[8:], "", 0), head},
		"line in the zone":    {node(someKey, "fe80::1%"+extra, 1), head},
		"line after a prefix": {node(someKey, "", 0, "10.192.0.0/24"+extra), head},
	} {
		if got := section(c.node); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyNodesInServiceArePeers(t *testing.T) {
	for number, name := range curatorv1.NodeState_name {
		n := node(someKey, "", 0)
		peers := Peers{}
		if !peers.Set(n) || peers.Set(n) {
			t.Fatal("only the first Set is a change")
		}
		n.State = curatorv1.NodeState(number)
		stays := name == "NODE_STATE_UP" || name == "NODE_STATE_DECOMMISSION_REQUESTED"
		if changed := peers.Set(n); changed == stays || strings.Contains(string(peers.Config("key", 1)), someKey) != stays {
			t.Errorf("%s: changed=%v, peers=%q", name, changed, peers)
		}
	}
}

func FuzzSection(f *testing.F) {
	f.Add(someKey, "192.0.2.1", uint32(51820), "10.192.0.0/24")
	f.Add(someKey+"\r\n", "fe80::1%a\nb", uint32(1), "::ffff:10.0.0.0/120")
	shape := regexp.MustCompile(`^(\n\[Peer\]\nPublicKey = [A-Za-z0-9+/]{43}=\n(Endpoint = [][0-9a-f.:]+\n)?(AllowedIPs = [0-9a-f.:/]+\n)?)?$`)
	f.Fuzz(func(t *testing.T, key, address string, port uint32, cidr string) {
		if got := section(node(key, address, port, cidr)); !shape.MatchString(got) {
			t.Errorf("got %q", got)
		}
	})
}

func TestKeysAgreeWithWG(t *testing.T) {
	private := NewKey()
	cmd := exec.Command(testenv.Require(t, "wg"), "pubkey")
	cmd.Stdin = strings.NewReader(private)
	want, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := PublicKey(private); err != nil || got+"\n" != string(want) {
		t.Errorf("got %q, %v; wg says %q", got, err, want)
	}
}
