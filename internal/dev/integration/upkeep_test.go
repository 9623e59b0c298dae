package integration

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestAClusterGetsOutOfAFullQuotaByItself(t *testing.T) {
	t.Parallel()
	var log testenv.Buffer
	config := newConfig(t, "m")
	config.QuotaBytes, config.Logger = 4<<20, slog.New(slog.NewTextHandler(&log, nil))
	_, adminConfig := found(t, config)
	admin, ctx := dial(t, adminConfig), limit(t)
	expect(t, admin, "n", 100, func(int) []*v1.Label { return numbered(120, strings.Repeat("v", 63)) })

	// Each round leaves a megabyte of old versions behind.
	for round := 0; !strings.Contains(log.String(), "reached its quota"); round++ {
		_, err := collect(admin.Management().SetLabelsBySelector(ctx, bySelector("k0", pairs("round", fmt.Sprint(round)))))
		if client.Reason(err) != fault.OutcomeUnknown {
			must(t, err)
		}
	}
	settle(t, admin, "n-0", "after", "upkeep")
	equal(t, "upkeep", nodeview.Labels(get(t, admin, "n-0"))["after"])
	equal(t, 0, len(is(admin.Management().GetClusterInfo(ctx, &v1.GetClusterInfoRequest{})).ok(t).Alarms))
}
