package node

import (
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestAFlaggedCloneLosesTheAddress(t *testing.T) {
	type write struct {
		address string
		run     uint64
		ago     time.Duration
	}
	long := write{"original", 1, time.Hour}
	for name, writes := range map[string][]write{
		"the copy wrote last":           {long, {"copy", 2, time.Second}},
		"the original wrote again":      {long, {"copy", 2, time.Minute}, {"original", 1, time.Second}},
		"the two took turns":            {long, {"copy", 2, time.Minute}, {"original", 1, time.Minute}, {"copy", 2, time.Second}},
		"two copies":                    {long, {"copy", 2, time.Minute}, {"another copy", 3, time.Second}},
		"both booted, the copy first":   {long, {"copy", 2, time.Minute}, {"original", 3, time.Second}},
		"the original moved long ago":   {{"former", 3, 2 * time.Hour}, long},
		"it moved, and then was copied": {{"former", 3, 2 * time.Hour}, long, {"copy", 2, time.Second}},
	} {
		n := inState(t, Up)
		for _, w := range writes {
			must(t, n.SetStatus(&storagev1.Node_Status{Address: w.address}, w.run, now.Add(-w.ago)))
		}
		n.FlagClone(true, now)
		if n.Status.Address != "original" {
			t.Errorf("%s: the address is that of %s", name, n.Status.Address)
		}
	}
}

func TestANodeThatWasEverClonedNeedsAnOperator(t *testing.T) {
	n := inState(t, Up)
	must(t, n.RequestRotation())
	n.Cloned = true // by an older leader, which placed no hold
	n.FlagClone(false, now)
	refused(t, n.Clone().Rotate(newKey), fault.WrongState)
	refused(t, n.Clone().RequestRotation(), fault.WrongState)

	forced := n.Clone()
	must(t, forced.ForceDecommission("", now), forced.CancelDecommission())
	refused(t, forced.RequestDecommission("", now), fault.WrongState)
	must(t, forced.Replace("t"), forced.TakeOver("t", newKey, nil), forced.RequestDecommission("", now), forced.BeginDecommission())

	must(t, n.RequestDecommission("", now))
	refused(t, n.Clone().BeginDecommission(), fault.Held)
	must(t, n.Release(clonedHold, "", ""), n.Rotate(newKey), n.BeginDecommission())
}

func TestHardwareFromARequest(t *testing.T) {
	got, err := ParseHardware("hardware", &curatorv1.Hardware{
		SystemUuid: "ABC1", SystemSerial: "Default string", MacAddresses: []string{"00-00-5E-00-53-02", "00:00:5e:00:53:01", "00:00:00:00:00:00"},
	})
	must(t, err)
	if got.SystemUuid != "abc1" || got.SystemSerial != "" || len(got.MacAddresses) != 2 || got.MacAddresses[1] != "00:00:5e:00:53:02" {
		t.Errorf("got %v", got)
	}
	for _, bad := range []*curatorv1.Hardware{{SystemSerial: "a\x1b[2J"}, {MacAddresses: []string{"eth0"}}} {
		_, err := ParseHardware("hardware", bad)
		refused(t, err, fault.Invalid)
	}
}

func TestForceShutsOutClonesOfANodeThatIsForcedAlready(t *testing.T) {
	n := inState(t, Up)
	must(t, n.ForceDecommission("", now))
	n.FlagClone(true, now)
	must(t, n.ForceDecommission("", now))
	if n.Key != nil || len(n.Holds) > 0 {
		t.Errorf("got %v", n)
	}
}
