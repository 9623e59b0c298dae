package facts

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/hardware"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The agents of one process, as in a demo or a load test, share a look at the machine that it runs on for shareFor.
const shareFor = 5 * time.Second

var (
	sharedFacts    look[*curatorv1.Facts]
	sharedHardware look[*curatorv1.Hardware]
)

type look[M proto.Message] struct {
	mu    sync.Mutex
	found M
	err   error
	at    time.Time
}

func (l *look[M]) recent(host hardware.Host, read func(hardware.Host) (M, error)) (M, error) {
	if host != "" {
		return read(host)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.at) > shareFor {
		l.found, l.err = read(host)
		l.at = time.Now()
	}
	return proto.CloneOf(l.found), l.err
}

// ReadShared is [Read], but may return what another agent of this process has just read.
func ReadShared(host hardware.Host) (*curatorv1.Facts, error) { return sharedFacts.recent(host, Read) }

// DetectShared is the same for the machine's identity. No decision may rest on it.
func DetectShared(host hardware.Host) *curatorv1.Hardware {
	found, _ := sharedHardware.recent(host, func(host hardware.Host) (*curatorv1.Hardware, error) { return host.Detect(), nil })
	return found
}
