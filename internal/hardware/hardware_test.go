package hardware

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

type report = curatorv1.Hardware

func host(t *testing.T, files map[string]string) Host {
	dir, tree := t.TempDir(), fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	if err := os.CopyFS(dir, tree); err != nil {
		t.Fatal(err)
	}
	return Host(dir)
}

func TestDetect(t *testing.T) {
	const uuid, serial, tree, net = "sys/class/dmi/id/product_uuid", "sys/class/dmi/id/product_serial", "sys/firmware/devicetree/base/serial-number", "sys/class/net/"
	for name, c := range map[string]struct {
		files map[string]string
		want  *report
	}{
		"nothing": {nil, &report{}},
		"a server": {
			map[string]string{uuid: "4C4C4544-0042-3510-8052-B4C04F385931\n", serial: " 4B5R8Y1 \n"},
			&report{SystemUuid: "4c4c4544-0042-3510-8052-b4c04f385931", SystemSerial: "4B5R8Y1"},
		},
		"a white box":   {map[string]string{uuid: "03000200-0400-0500-0006-000700080009\n", serial: "To Be Filled By O.E.M.\n"}, &report{}},
		"blank fields":  {map[string]string{uuid: "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF\n", serial: "          \n", tree: "0000000000000000\x00"}, &report{}},
		"binary fields": {map[string]string{serial: "\xff\xff\xff\n", tree: "a\x01b"}, &report{}},
		"a small board": {map[string]string{tree: "10000000a3f1c2d4\x00"}, &report{DeviceTreeSerial: "10000000a3f1c2d4"}},
		"network cards": {
			map[string]string{
				net + "lo/address": "00:00:00:00:00:00\n", net + "lo/addr_assign_type": "0\n",
				net + "sit0/address": "00:00:00:00\n", net + "sit0/addr_assign_type": "0\n",
				net + "eth0/address": "00:00:5E:00:53:02\n", net + "eth0/addr_assign_type": "0\n",
				net + "eth1/address": "00:00:5e:00:53:02\n", net + "eth1/addr_assign_type": "3\n", net + "eth1/bonding_slave/perm_hwaddr": "00:00:5e:00:53:01\n",
				net + "usb0/address": "9a:00:5e:00:53:07\n", net + "usb0/addr_assign_type": "1\n",
				net + "ens3/address": "52:54:00:12:34:56\n", net + "ens3/addr_assign_type": "0\n",
				net + "bonding_masters": "bond0\n",
			},
			&report{MacAddresses: []string{"00:00:5e:00:53:01", "00:00:5e:00:53:02"}},
		},
	} {
		if diff := cmp.Diff(c.want, host(t, c.files).Detect(), protocmp.Transform()); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestOnlyABuiltInCardCounts(t *testing.T) {
	for device, counts := range map[string]bool{"virtual": false, "pci0000:00/0000:00:14.0/usb1/1-14/1-14:2.0": false, "pci0000:00/0000:00:1f.6": true} {
		link := "devices/" + device + "/net/eth0"
		h := host(t, map[string]string{"sys/" + link + "/address": "00:00:5e:00:53:09\n", "sys/" + link + "/addr_assign_type": "0\n", "sys/class/net/.keep": ""})
		if err := os.Symlink("../../"+link, filepath.Join(h.Path("sys/class/net"), "eth0")); err != nil {
			t.Fatal(err)
		}
		if got := h.Detect(); Known(got) != counts {
			t.Errorf("%s: got %v", device, got)
		}
	}
}

func TestAllows(t *testing.T) {
	macs := func(addresses ...string) *report { return &report{MacAddresses: addresses} }
	server := &report{SystemUuid: "u1", SystemSerial: "s1", MacAddresses: []string{"a"}}
	for name, c := range map[string]struct {
		bound, reported *report
		want            bool
	}{
		"unbound":                          {nil, server, true},
		"a new network card":               {server, &report{SystemUuid: "u1", SystemSerial: "s1", MacAddresses: []string{"b"}}, true},
		"a copy that kept its MAC address": {server, &report{SystemUuid: "u2", MacAddresses: []string{"a"}}, false},
		"a vendor that repeats UUIDs":      {server, &report{SystemUuid: "u1", SystemSerial: "s2"}, false},
		"an agent that is no longer root":  {server, macs("a"), true},
		"a copy with no identity":          {server, &report{}, false},
		"a copy with another source":       {server, &report{DeviceTreeSerial: "t1"}, false},
		"another small board":              {&report{DeviceTreeSerial: "t1", MacAddresses: []string{"a"}}, &report{DeviceTreeSerial: "t2", MacAddresses: []string{"a"}}, false},
		"a card more":                      {macs("a"), macs("a", "b"), true},
		"a card less":                      {macs("a", "b"), macs("b"), true},
		"only the BMC's address in common": {macs("a", "bmc"), macs("b", "bmc"), false},
		"accepted without an identity":     {&report{}, &report{}, true},
		"the machine before that one":      {&report{}, server, false},
	} {
		if got := Allows(c.bound, c.reported); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
