package agent_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (m *machine) awaitFacts(what string, done func(*curatorv1.Facts) bool) *curatorv1.Facts {
	m.t.Helper()
	return m.await(what, func(n *curatorv1.Node) bool { return n.GetFacts() != nil && done(n.GetFacts()) }).GetFacts()
}

func hasKernel(f *curatorv1.Facts) bool { return f.GetKernel() == "6.1.0-test" }

func (m *machine) describeHost() {
	m.cfg.HostRoot = m.path("root")
	const ticks = " 0 0 0 0 0 0 0 0 0 0\n"
	testenv.WriteFile(m.t, m.path("root/proc/sys/kernel/osrelease"), "6.1.0-test\n")
	testenv.WriteFile(m.t, m.path("root/proc/sys/kernel/random/boot_id"), m.name)
	testenv.WriteFile(m.t, m.path("root/proc/stat"), "cpu0"+ticks+"cpu1"+ticks+"cpu2"+ticks+"cpu3"+ticks+"cpu4"+ticks)
}

func TestFacts(t *testing.T) {
	c := newCases(t)
	c.run("describe the machine, with the site's values", func(t *testing.T, m *machine) {
		m.describeHost()
		m.hook("facts", `echo noise >&2; echo "{\"tag\": \"$CURATOR_NODE_NAME\"}"`)
		m.start()
		f := m.awaitFacts("the facts", hasKernel)
		if tag := f.GetSite().GetFields()["tag"].GetStringValue(); tag != m.name || f.GetCpuCount() != 5 || f.GetErasePlan() != nil {
			t.Errorf("got %v", f)
		}
		if cpu := m.node().GetStatus().GetDetectedCapacity()["cpu"]; cpu != "5" {
			t.Errorf("the detected capacity has %q CPUs, and the machine 5", cpu)
		}
	})
	c.run("are sent once, and again when a disk has gone", func(t *testing.T, m *machine) {
		m.describeHost()
		testenv.AddDisk(t, m.cfg.HostRoot, testenv.Disk{Name: "vda", Bus: "pci0000:00/0000:00:04.0/virtio1", Files: map[string]string{"serial": "D1"}})
		first := m.start()
		m.awaitFacts("the disk", func(f *curatorv1.Facts) bool { return len(f.GetDisks()) == 1 })
		m.hook("changed", "cat >seen")
		m.label("rack", "r4")
		m.awaitText("seen", "r4")
		first.stop()
		if with, alone := m.count("UpdateStatus").Load(), m.count("UpdateFacts").Load(); with != 1 || alone != 0 {
			t.Errorf("they were sent %d times with the status, and %d times alone", with, alone)
		}
		m.ok(os.Remove(m.path("root/sys/block/vda")))
		m.start()
		m.awaitFacts("no disk", func(f *curatorv1.Facts) bool { return len(f.GetDisks()) == 0 })
	})
	for name, err := range map[string]error{"is refused": errLost, "meets a leader that is too old for them": nil} {
		c.run("go alone if their status "+name, func(_ *testing.T, m *machine) {
			m.describeHost()
			m.meddle.Store(new(func(method string, send func() error) error {
				if method == "UpdateStatus" && m.count(method).Load() == 0 {
					return err
				}
				return send()
			}))
			m.start()
			m.awaitFacts("the facts", hasKernel)
			m.until("a call of UpdateFacts", func() bool { return m.count("UpdateFacts").Load() == 1 })
		})
	}
	for name, tc := range map[string]struct{ script, logged string }{
		"fails":           {"echo no BMC >&2; exit 3", "no BMC"},
		"prints too much": {"yes", "more than 64 KiB"},
		"prints no JSON":  {"echo hello", "not JSON"},
	} {
		c.run("do without a hook that "+name, func(t *testing.T, m *machine) {
			m.describeHost()
			m.hook("facts", tc.script)
			m.start()
			m.awaitLog(tc.logged)
			if f := m.awaitFacts("the facts", hasKernel); f.GetSite() != nil {
				t.Errorf("got %v", f.GetSite())
			}
		})
	}
	c.run("do without the site's values rather than pass the cluster's limit", func(t *testing.T, m *machine) {
		m.describeHost()
		for i := range 200 {
			testenv.AddDisk(t, m.cfg.HostRoot, testenv.Disk{
				Name: fmt.Sprintf("vd%c%c", 'a'+i/26, 'a'+i%26), Bus: fmt.Sprint("pci0000:00/0000:00:04.0/virtio", i), Files: map[string]string{"serial": fmt.Sprintf("%0100d", i)},
			})
		}
		m.hook("facts", `echo '{"a":[`+strings.Repeat("0,", 4000)+`0]}'`)
		m.start()
		m.awaitLog("no room for the site's values")
		if f := m.awaitFacts("the facts", hasKernel); len(f.GetDisks()) != 200 || f.GetSite() != nil {
			t.Errorf("got %d disks, and the site's %.50v", len(f.GetDisks()), f.GetSite())
		}
	})
	c.run("of a slow hook keep no heartbeat or hook waiting", func(_ *testing.T, m *machine) {
		m.describeHost()
		m.hook("facts", `await go; echo '{"late": true}'`)
		m.hook("changed", "cat >seen")
		m.start()
		m.awaitHealthy()
		m.awaitText("seen", m.name)
		m.write("go", "", 0o600)
		m.awaitFacts("the site's values", func(f *curatorv1.Facts) bool { return f.GetSite().GetFields()["late"].GetBoolValue() })
	})
}
