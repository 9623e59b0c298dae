package replay

import (
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/records"
)

func TestAUserKeepsWhatEveryVersionAllowed(t *testing.T) {
	type version = nodeview.Rights
	list := strings.Fields
	admin, operator, viewer := version{Role: "admin"}, version{Role: "operator"}, version{Role: "viewer"}
	backups := version{Role: "viewer", Allow: list("backup")}
	scoped := func(selector, allow, holds string) version {
		return version{Role: "operator", Selector: selector, Allow: list(allow), OwnHolds: list(holds)}
	}
	for _, c := range []struct {
		versions []version
		want     string
	}{
		{[]version{viewer, admin}, "viewer"},
		{[]version{viewer, backups}, "viewer"},
		{[]version{operator, backups}, "viewer"},
		{[]version{admin, backups}, "viewer, --allow backup"},
		{[]version{backups, viewer}, "viewer"},
		{[]version{admin, operator, admin}, "operator"},
		{[]version{operator, scoped("rack=a", "", "")}, "operator, --selector 'rack=a'"},
		{[]version{scoped("rack=a", "label", ""), admin}, "operator, --selector 'rack=a' --allow label"},
		{[]version{scoped("rack=a", "", ""), scoped("rack=a,env=dev", "", "")}, "operator, --selector 'rack=a,env=dev'"},
		{[]version{scoped("rack=a", "label hold", "x y"), scoped("env=dev", "hold delete", "y z")}, "operator, --selector 'env=dev,rack=a' --allow hold --own-hold y"},
		{[]version{scoped("", "label hold", "x"), scoped("", "label", "")}, "operator, --allow label"},
		{[]version{scoped("", "label", ""), scoped("", "delete", "")}, "viewer"},
		{[]version{scoped(strings.Repeat("a,", 400)+"a", "", ""), scoped(strings.Repeat("b,", 400)+"b", "", "")}, "viewer"},
		{
			[]version{scoped("", "", "x"), scoped("", "", "y")},
			"operator, --allow label,annotate,capacity,role,hold,maintain,approve,ticket,import,replace,delete,decommission",
		},
		{[]version{operator, {Role: "operator", ExpireTime: "2030-01-01T00:00:00Z"}, operator}, "operator, until 2030-01-01T00:00:00Z"},
	} {
		before := parseRights(&c.versions[0])
		r := rightsOf(before)
		for _, v := range c.versions[1:] {
			r.narrow(parseRights(&v))
		}
		equal(t, c.want, strings.Replace(records.Users.Edit("", nil, r.give(before)).After, ", key ", "", 1))
	}
	for _, v := range []version{{}, {Role: "root"}, scoped("a in (", "", ""), scoped("", "fly", ""), {Role: "viewer", ExpireTime: "soon"}} {
		if parseRights(&v) != nil {
			t.Errorf("%v was understood", v)
		}
	}
}
