package main

// program is one command, and the packages of that name. The templates in scripts read its exported fields.
type program struct {
	Name string
	// Service says that docs/deploy has NAME.service and NAME.env. Such a program is built only for Linux.
	Service bool
	// Timer, if set, says that docs/deploy has TIMER.timer and TIMER.service.
	Timer string
	// User is the account to make for the service, if any.
	User string

	// manual is its page in docs.
	manual string
	// folders are shipped empty. None holds data, since a removal may delete what a package owns.
	folders []string
	// description starts with a line that sums it up.
	description string
	recommends  []string
}

// Unit returns the unit that an admin enables, or "".
func (p program) Unit() string {
	switch {
	case p.Service:
		return p.Name + ".service"
	case p.Timer != "":
		return p.Timer + ".timer"
	}
	return ""
}

var programs = []program{
	{
		Name: "curatord", Service: true, User: "curator", manual: "getting-started.md",
		recommends: []string{"curatorctl"},
		description: `member of a Curator cluster
Curator is a registry of the machines in a fleet: their roles, labels, health
and life cycle. This package has the server, with its embedded etcd.`,
	},
	{
		Name: "curator-agent", Service: true, manual: "agent.md", folders: []string{"/etc/curator/hooks"},
		recommends: []string{"nvme-cli", "hdparm"},
		description: `agent for a machine in a Curator fleet
It enrols the machine, reports its status and runs hooks. At a decommission it
can erase the disks.`,
	},
	{
		Name: "curatorctl", Timer: "curator-backup", manual: "cli.md",
		description: `command line for a Curator cluster
It manages nodes, tickets, users and backups, imports inventories and serves
the fleet page. This package also has a timer for nightly backups.`,
	},
	{
		Name: "curator-kube", Service: true, manual: "kubernetes.md",
		description: `controller that keeps Kubernetes Nodes true to Curator's records
It labels each Node, drains it before its machine is cleaned up, and deletes
it afterwards.`,
	},
}
