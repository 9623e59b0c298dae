package records

import (
	"cmp"
	"time"

	"github.com/nodecurator/nodecurator/internal/agefile"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	defaultNetwork       = "10.192.0.0/11"
	minHeartbeatInterval = 10 * time.Millisecond
	maxHeartbeatTimeout  = 24 * time.Hour
	minHistoryBytes      = 4 << 10
	maxHistoryBytes      = 1 << 30
)

// CompleteConfig gives each unset setting its default, and checks them all.
func CompleteConfig(c *storagev1.Cluster_Config) error {
	if len(c.Networks) == 0 {
		c.Networks = []string{defaultNetwork}
	}
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, int64(5*time.Second))
	c.HeartbeatTimeout = cmp.Or(c.HeartbeatTimeout, int64(15*time.Second))
	c.HistoryMaxAge = cmp.Or(c.HistoryMaxAge, int64(90*24*time.Hour))
	c.HistoryMaxBytes = cmp.Or(c.HistoryMaxBytes, 64<<20)

	switch interval, timeout := time.Duration(c.HeartbeatInterval), time.Duration(c.HeartbeatTimeout); {
	case interval < minHeartbeatInterval:
		return fault.Field("heartbeat_interval", "the heartbeat interval is %v; it must be at least %v", interval, minHeartbeatInterval)
	case timeout/2 < interval || timeout > maxHeartbeatTimeout:
		return fault.Field("heartbeat_timeout", "the heartbeat time-out is %v; it must be at least twice the interval of %v, and at most %v", timeout, interval, maxHeartbeatTimeout)
	case c.HistoryMaxAge < 0:
		return fault.Field("history_max_age", "the age to which history is kept must be positive")
	case c.HistoryMaxBytes < minHistoryBytes || c.HistoryMaxBytes > maxHistoryBytes:
		return fault.Field("history_max_bytes", "the size to which history is kept must be from 4 KiB to 1 GiB")
	}
	recipients, err := agefile.ParseRecipients(c.BackupRecipients)
	if err != nil {
		return fault.Field("backup_recipients", "%v", err)
	}
	c.BackupRecipients = recipients
	_, err = node.ParsePrefixes("networks", c.Networks)
	return err
}
