package freeport

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func reserved(t *testing.T) (addr string, port uint16, release func()) {
	t.Helper()
	addr, release, err := Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return addr, netip.MustParseAddrPort(addr).Port(), release
}

func TestPortsAreDistinctAndSurviveARestart(t *testing.T) {
	seen := make(map[string]bool)
	for range 500 { // enough that random ports without a lock would almost surely collide
		addr, port, _ := reserved(t)
		if seen[addr] || port >= 32768 || !strings.HasPrefix(addr, "127.0.0.1:") {
			t.Fatalf("got %s; seen before = %v", addr, seen[addr])
		}
		seen[addr] = true
		for range 2 {
			listener, err := net.Listen("tcp", addr)
			if err != nil {
				t.Fatal(err)
			}
			_ = listener.Close()
		}
	}
}

func TestAnotherProcessCannotReserveThePort(t *testing.T) {
	const variable = "FREEPORT_TEST_ADDR"
	if addr := os.Getenv(variable); addr != "" {
		if _, _, err := reserve(netip.MustParseAddrPort(addr).Port()); err == nil {
			t.Fatalf("%s was reserved twice", addr)
		}
		return
	}
	addr, _, _ := reserved(t)
	child := exec.Command(os.Args[0], "-test.v", "-test.run="+t.Name())
	child.Env = append(os.Environ(), variable+"="+addr)
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestAPortWithAListenerIsNotFree(t *testing.T) {
	addr, port, release := reserved(t)
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	release()
	if _, _, err := reserve(port); err == nil {
		t.Fatalf("%s was reserved under its listener", addr)
	}
	lock, err := net.ListenPacket("udp", addr)
	if err != nil {
		t.Fatalf("the lock was kept: %v", err)
	}
	_ = lock.Close()
}
