package agent

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/internal/version"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// detectStatus describes this machine, and leaves out what it cannot find. It sends no packet.
func detectStatus(address string, route netip.Addr) *curatorv1.NodeStatus {
	if address == "" {
		address = detectAddress(route)
	}
	capacity := map[string]string{"cpu": strconv.Itoa(runtime.NumCPU())}
	if info, err := os.ReadFile("/proc/meminfo"); err == nil {
		var kib uint64
		if _, err := fmt.Sscanf(string(info), "MemTotal: %d kB", &kib); err == nil {
			capacity["memory"] = fmt.Sprintf("%dMi", kib>>10)
		}
	}
	return &curatorv1.NodeStatus{ExternalAddress: address, BootId: bootID(), Version: agentVersion(), DetectedCapacity: capacity}
}

var agentVersion = sync.OnceValue(version.String)

var bootID = sync.OnceValue(func() []byte {
	uuid, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	id, _ := hex.DecodeString(strings.ReplaceAll(strings.TrimSpace(string(uuid)), "-", ""))
	return id
})

// detectAddress prefers the address from which the machine reaches the cluster. If that is of no use to others,
// because a member or a proxy runs on this machine, it takes the first interface's.
func detectAddress(route netip.Addr) string {
	if route.IsGlobalUnicast() {
		return route.String()
	}
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	if route.IsValid() {
		return route.String()
	}
	return ""
}

// noteRoute records the local address of a call's connection, and reports whether it has changed.
func (s *session) noteRoute(link *peer.Peer) bool {
	tcp, _ := link.LocalAddr.(*net.TCPAddr)
	addr := tcp.AddrPort().Addr().Unmap().WithZone("")
	old := s.route.Swap(&addr)
	return old != nil && *old != addr
}
