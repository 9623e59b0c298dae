package agent

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/facts"
	"github.com/nodecurator/nodecurator/internal/hardware"
	"github.com/nodecurator/nodecurator/internal/version"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// detectStatus describes this machine, and leaves out what it cannot find. It sends no packet. known may be nil.
func (a *agent) detectStatus(route netip.Addr, known *curatorv1.Facts) *curatorv1.NodeStatus {
	address := a.cfg.Address
	if address == "" {
		address = detectAddress(route)
	}
	cpus := int(known.GetCpuCount())
	if cpus == 0 {
		cpus = cmp.Or(facts.CPUCount(a.host()), runtime.NumCPU())
	}
	capacity := map[string]string{"cpu": strconv.Itoa(cpus)}
	if info, err := os.ReadFile(a.host().Path("proc/meminfo")); err == nil {
		var kib uint64
		if _, err := fmt.Sscanf(string(info), "MemTotal: %d kB", &kib); err == nil {
			capacity["memory"] = fmt.Sprintf("%dMi", kib>>10)
		}
	}
	hook := curatorv1.CleanupHook_CLEANUP_HOOK_PRESENT // one that cannot run fails the clean-up
	if result, _ := decide.CleanupResult(a.findCleanup(), a.folder.State()); result == curatorv1.Cleanup_CLEANUP_NO_HOOK {
		hook = curatorv1.CleanupHook_CLEANUP_HOOK_ABSENT
	}
	return &curatorv1.NodeStatus{
		ExternalAddress: address, BootId: a.bootID, Version: agentVersion(), DetectedCapacity: capacity, CleanupHook: hook,
		RebootHook: a.hasRebootHook(),
	}
}

func (a *agent) host() hardware.Host { return hardware.Host(a.cfg.HostRoot) }

var agentVersion = sync.OnceValue(version.String)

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
