// Package wireguard turns node records into a WireGuard configuration. It does no I/O.
//
// Records are written by other machines. So nothing in them is copied as text: each key, address and prefix is
// parsed and formatted again, and what does not parse is left out.
package wireguard

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Header is the first line of every configuration made here.
const Header = "# Written by curator-agent, which overwrites any change.\n"

const keySize = 32

// NewKey makes a private key, in base64 as wg prints it.
func NewKey() string {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // never fails
	// Clamped as in RFC 7748, or wg would show another key than the file has.
	key[0] &= 248
	key[31] = key[31]&127 | 64
	return base64.StdEncoding.EncodeToString(key)
}

// PublicKey returns the public half of a key from [NewKey].
func PublicKey(private string) (string, error) {
	raw, err := parseKey(private)
	if err != nil {
		return "", err
	}
	key, err := ecdh.X25519().NewPrivateKey(raw)
	if err != nil {
		return "", err
	}
	return base64.StdEncoding.EncodeToString(key.PublicKey().Bytes()), nil
}

func parseKey(text string) ([]byte, error) {
	raw, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(raw) != keySize {
		return nil, errors.New("the WireGuard key is not 32 bytes in base64")
	}
	return raw, nil
}

// Includes reports whether a node in this state belongs in the mesh. One whose decommission is only requested
// still does, so that it has a network while it is drained.
func Includes(state curatorv1.NodeState) bool {
	return state == curatorv1.NodeState_NODE_STATE_UP || state == curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
}

// Peers holds the [Peer] section of each node in the mesh, by node id.
type Peers map[string]string

// Set takes in a new version of a node, and reports whether that changes the configuration.
func (p Peers) Set(n *curatorv1.Node) bool {
	text := section(n)
	if text == "" {
		return p.Remove(n.GetId())
	}
	changed := p[n.GetId()] != text
	p[n.GetId()] = text
	return changed
}

// Remove drops a node, and reports whether that changes the configuration.
func (p Peers) Remove(id string) bool {
	_, had := p[id]
	delete(p, id)
	return had
}

// Config returns a file for "wg syncconf". The same peers always give the same bytes.
func (p Peers) Config(privateKey string, port uint16) []byte {
	var file bytes.Buffer
	fmt.Fprintf(&file, "%s[Interface]\nPrivateKey = %s\nListenPort = %d\n", Header, privateKey, port)
	for _, text := range slices.Sorted(maps.Values(p)) {
		file.WriteString(text)
	}
	return file.Bytes()
}

// section returns "" for a node that is no peer.
func section(n *curatorv1.Node) string {
	net := n.GetClusternet()
	key, err := parseKey(net.GetWireguardPubkey())
	if err != nil || !Includes(n.GetState()) {
		return ""
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n[Peer]\nPublicKey = %s\n", base64.StdEncoding.EncodeToString(key))

	// A zone can be any text, and means nothing on another machine.
	addr, err := netip.ParseAddr(n.GetStatus().GetExternalAddress())
	if port := net.GetWireguardPort(); err == nil && addr.Zone() == "" && port > 0 && port <= math.MaxUint16 {
		fmt.Fprintf(&text, "Endpoint = %s\n", netip.AddrPortFrom(addr.Unmap(), uint16(port)))
	}

	var allowed []string
	for _, p := range net.GetPrefixes() {
		if prefix, err := netip.ParsePrefix(p.GetCidr()); err == nil {
			allowed = append(allowed, prefix.Masked().String())
		}
	}
	if len(allowed) > 0 {
		fmt.Fprintf(&text, "AllowedIPs = %s\n", strings.Join(allowed, ", "))
	}
	return text.String()
}
