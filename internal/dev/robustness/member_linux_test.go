package robustness

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
)

// member is one curatord. One that is removed has a successor with the same name and addresses, so clients stay put.
type member struct {
	*host
	// Others reach it through the proxies at endpoint and peerAddress, and it reaches an external etcd through etcdProxy.
	listen, endpoint, peerAddress, etcdProxy string
	// conn is an admin's plain gRPC connection, which goes to this member whatever its state.
	conn *grpc.ClientConn

	// disturbed is when the member was last down, frozen or cut off, in Unix nanoseconds. It is in the future while it is.
	disturbed atomic.Int64
	// leaving is set from when its removal is asked for until it has exited.
	leaving atomic.Bool
	logged  logged
}

// logged is what a member has said of etcd's upkeep, which the API does not show.
type logged struct {
	offset int64
	// compacted is the revision of the latest compaction.
	compacted                    int64
	compactions, snapshotsLoaded int
	// reloads counts the times that its copy of the fleet could not follow etcd, and was read again.
	reloads int
	// etcdLines counts all that its etcd has said, and terms the times that it became the leader.
	etcdLines, terms int
}

func (m *member) readLog() logged {
	file, err := os.Open(m.logPath)
	m.must(err)
	defer func() { m.must(file.Close()) }()
	_, err = file.Seek(m.logged.offset, io.SeekStart)
	m.must(err)
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return m.logged
		}
		m.logged.offset += int64(len(line))
		var entry struct {
			Message  string `json:"msg"`
			Revision int64  `json:"compact-revision"`
		}
		_ = json.Unmarshal(line, &entry) // a line that a kill cut short says nothing
		if strings.HasPrefix(entry.Message, "etcd: ") {
			m.logged.etcdLines++
		}
		switch entry.Message {
		case "this member is now the leader":
			m.logged.terms++
		case "etcd: finished scheduled compaction":
			m.logged.compacted = entry.Revision
			m.logged.compactions++
		case "etcd: applied snapshot":
			m.logged.snapshotsLoaded++
		case "the watch on etcd broke":
			m.logged.reloads++
		}
	}
}
