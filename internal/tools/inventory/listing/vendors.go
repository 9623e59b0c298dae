package listing

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// fieldSet names the keys that are read, at any depth. Those that map to true are read with all that they hold.
type fieldSet map[string]bool

func newFieldSet(keys string, whole ...string) fieldSet {
	set := fieldSet{}
	for _, key := range append(strings.Fields(keys), whole...) {
		set[key] = slices.Contains(whole, key)
	}
	return set
}

var (
	// vendorFields has all that the readers below ask of a machine. The rest is dropped before they see it.
	vendorFields = map[Format]fieldSet{
		EC2:    newFieldSet("Instances InstanceId InstanceType PrivateIpAddress PublicIpAddress Ipv6Address State Name CpuOptions CoreCount ThreadsPerCore", "Tags"),
		Hcloud: newFieldSet("id name status public_net ipv4 ip private_net server_type cores memory", "labels"),
		NetBox: newFieldSet("id name primary_ip primary_ip4 primary_ip6 address device_type model slug tags value"),
	}
	vendorOfList = map[string]Format{"Reservations": EC2, "servers": Hcloud, "results": NetBox}
	machineLists = []string{"machines", "nodes", "servers", "results"}
)

// readEC2 reads the output of aws ec2 describe-instances. The fields are those of DescribeInstancesOutput in
// aws-sdk-go-v2.
func readEC2(b *builder, documents []value) error {
	for _, document := range documents {
		if document.object().get("NextToken").text() != "" {
			return errors.New(`the listing is incomplete: "NextToken" says that more pages follow; run aws without --max-items and --no-paginate`)
		}
	}
	n := 0
	for where, reservation := range entries(documents, "reservation", "Reservations") {
		instances := reservation.object().get("Instances")
		if instances != nil && !instances.isList() {
			return fmt.Errorf(`%s: "Instances" is not a list; fetch the listing again`, where)
		}
		if instances == nil { // flattened by --query
			instances = reservation
		}
		if !instances.isList() && !instances.isObject() {
			return fmt.Errorf("%s is not an object; fetch the listing again", where)
		}
		for _, instance := range entries([]value{instances}, "") {
			n++
			if err := addEC2(b, "instance "+strconv.Itoa(n), instance.object()); err != nil {
				return err
			}
		}
	}
	return nil
}

func addEC2(b *builder, where string, o object) error {
	e := entry{
		where:        where,
		externalID:   o.firstOf("InstanceId"),
		address:      o.firstOf("PrivateIpAddress", "PublicIpAddress", "Ipv6Address"),
		instanceType: o.firstOf("InstanceType"),
	}
	// Shutting down ends in termination, and a replacement with the same name may be running already.
	if state := o.at("State.Name").text(); state == "terminated" || state == "shutting-down" {
		return nil
	}
	var tags object
	for item := range o.get("Tags").items() {
		tag := item.object()
		key := tag.get("Key").text()
		tags.keys, tags.values = append(tags.keys, key), append(tags.values, tag.get("Value"))
		e.labels = append(e.labels, pair{key: trim(key), field: tag.get("Value").field("Tags." + key)})
	}
	e.name = tags.loosely("Name").field("Tags.Name")
	if e.name.empty() {
		e.name = e.externalID
	}
	if cores := o.firstOf("CpuOptions.CoreCount"); !cores.empty() {
		threads := o.firstOf("CpuOptions.ThreadsPerCore")
		if threads.empty() {
			threads.text = "1"
		}
		c, errCores := strconv.ParseUint(cores.text, 10, 31)
		t, errThreads := strconv.ParseUint(threads.text, 10, 31)
		cpu := field{name: "CpuOptions", text: strconv.FormatUint(c*t, 10)}
		if errCores != nil || errThreads != nil {
			cpu.flaw = "has a CoreCount or ThreadsPerCore that is not a whole number"
		}
		e.capacity = []pair{{key: "cpu", field: cpu}}
	}
	return b.addFrom(e, func(path string) field {
		if prefix, key, ok := strings.Cut(path, "."); ok && fold(prefix) == "tags" {
			return tags.loosely(key).field(path)
		}
		if v := o.find(path); v != nil {
			return v.field(path)
		}
		return tags.loosely(path).field(path)
	})
}

// checkPages refuses pages of an API that do not add up to its whole answer. The last one must have nothing at the
// path next, and together they must list as many entries under the key list as each says at the path total.
func checkPages(documents []value, list, next, total, wayOut string) error {
	listed, expected, more := 0, 0, false
	for _, document := range documents {
		page := document.object()
		for range page.get(list).items() {
			listed++
		}
		count, _ := strconv.Atoi(page.at(total).text()) // a page need not say
		following := page.at(next).text()
		expected, more = max(expected, count), following != "" && following != "0"
	}
	if listed < expected {
		return fmt.Errorf("the listing is incomplete: it holds %d of %d machines; %s", listed, expected, wayOut)
	}
	if more {
		return fmt.Errorf("the listing is incomplete: %q says that more pages follow; %s", next, wayOut)
	}
	return nil
}

// readHcloud reads the output of hcloud server list -o json, or the API's own pages. The fields are those of
// schema.Server in hcloud-go.
func readHcloud(b *builder, documents []value) error {
	err := checkPages(documents, "servers", "meta.pagination.next_page", "meta.pagination.total_entries", "use hcloud server list -o json, which fetches every page")
	if err != nil {
		return err
	}
	for where, server := range entries(documents, "server", "servers") {
		o := server.object()
		if o.get("status").text() == "deleting" {
			continue
		}
		serverType := o.get("server_type").object()
		e := entry{
			where:        where,
			name:         o.firstOf("name"),
			externalID:   o.firstOf("id"),
			address:      o.firstOf("public_net.ipv4.ip"),
			instanceType: serverType.get("name").field("server_type.name"),
			labels:       o.get("labels").pairs("labels"),
			capacity: []pair{
				{key: "cpu", field: serverType.get("cores").field("server_type.cores")},
				{key: "memory", field: serverType.get("memory").field("server_type.memory"), unit: "Gi"},
			},
		}
		if e.address.empty() {
			e.address = o.get("private_net").first().object().firstOf("ip")
		}
		if err := b.addFrom(e, func(path string) field { return o.find(path).field(path) }); err != nil {
			return err
		}
	}
	return nil
}

// readNetBox reads the pages of NetBox's /api/dcim/devices/.
func readNetBox(b *builder, documents []value) error {
	if err := checkPages(documents, "results", "next", "count", "ask NetBox with ?limit=0, or print every page, one after another"); err != nil {
		return err
	}
	for where, device := range entries(documents, "device", "results") {
		o := device.object()
		e := entry{
			where:        where,
			name:         o.firstOf("name"),
			externalID:   o.firstOf("id"),
			address:      o.firstOf("primary_ip.address", "primary_ip4.address", "primary_ip6.address"),
			instanceType: o.firstOf("device_type.model", "device_type.slug"),
			optionalName: o.has("id"), // patch panels and the like often have none
		}
		for tag := range o.get("tags").items() {
			if slug := netBoxField(tag, "tags").text; slug != "" {
				e.labels = append(e.labels, pair{key: "tag." + slug, field: field{text: "true"}})
			}
		}
		if err := b.addFrom(e, func(path string) field { return netBoxField(o.find(path), path) }); err != nil {
			return err
		}
	}
	return nil
}

// netBoxField reads a reference to another object, such as a site or a status, as that object's short name.
func netBoxField(v value, name string) field {
	if f := v.object().firstOf("slug", "name", "value"); !f.empty() {
		return f
	}
	return v.field(name)
}
