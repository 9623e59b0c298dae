package integration

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

var writeSample = flag.String("write-sample", "", "keep the sample that TestANewSample makes as testdata/`NAME`, such as format-2")

// movedFrom lasts only from a member's start at a new address until the leader's next pass, a quarter of a second.
const movedFrom = "curator.storage.v1.Node.Member.moved_from"

// provisional never outlasts a leader, since the next one does not know yet that the node is down.
const provisional = "curator.storage.v1.Node.Turn.provisional"

// Only a restore writes these, so every sample is checked for them as its backup is restored.
var fromRestore = []string{"curator.storage.v1.Ticket.suspended_secret_hash", "curator.storage.v1.Node.restored_version"}

// This runs even when nothing is to be kept, so that a new stored field fails here until samples have it.
func TestANewSample(t *testing.T) {
	t.Parallel()
	keep, kept := *writeSample != "", filepath.Join("testdata", *writeSample)
	if keep {
		if !regexp.MustCompile(`^format-[\w.-]+$`).MatchString(*writeSample) {
			t.Fatalf("-write-sample %q is not a name such as format-2", *writeSample)
		}
		if _, err := os.Lstat(kept); err == nil {
			t.Fatalf("%s exists, and a sample is never written again; choose a new name", kept)
		}
	}

	s, config := sample(t.TempDir()), sampleConfig(t)
	config.ClusterName, config.HeartbeatInterval, config.HeartbeatTimeout = "sample", 100*time.Millisecond, 500*time.Millisecond
	server, adminConfig := found(t, config)
	admin := dial(t, adminConfig)
	loseANode(t, admin, adminConfig)
	must(t, server.Stop()) // or the longer time-out of the sample would make that node healthy again
	config.HeartbeatInterval, config.HeartbeatTimeout = 0, 0
	server = start(t, config)
	populate(t, s, admin, adminConfig)

	backup := takeBackup(t, admin)
	missing := unusedInStorage(t, backup)
	for try := 0; keep && slices.Contains(missing, movedFrom) && try < 20; try++ {
		must(t, server.Stop())
		config.PeerListen = testenv.FreeAddr(t)
		config.PeerAdvertise = config.PeerListen
		server = start(t, config)
		must(t, server.WaitReady(limit(t)))
		admin = dial(t, adminConfig)
		backup = takeBackup(t, admin)
		missing = unusedInStorage(t, backup)
	}
	missing = slices.DeleteFunc(withoutRotationFields(t, missing), func(name string) bool {
		return name == movedFrom && !keep || name == provisional || slices.Contains(fromRestore, name)
	})
	if len(missing) > 0 {
		t.Fatalf("no record in the sample has %v; add one in populate", missing)
	}
	s.write(t, backup, "fleet.backup")
	for name, message := range readRecords(t, admin).files() {
		var text bytes.Buffer
		must(t, json.Indent(&text, is(protojson.Marshal(message)).ok(t), "", " "))
		s.write(t, append(text.Bytes(), '\n'), "want", name)
	}
	must(t, server.Stop())
	s.checkBackup(t)
	if !keep {
		return
	}

	s.writeFolder(t, config.DataDir)
	s.checkFolder(t)
	if !t.Failed() {
		must(t, os.CopyFS(kept, os.DirFS(s.path())))
	}
}

func (s sample) writeFolder(t *testing.T, dataDir string) {
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	must(t, zipper.AddFS(os.DirFS(dataDir)))
	must(t, zipper.Close())
	s.write(t, archive.Bytes(), "member.zip")
}

func (s sample) write(t *testing.T, content []byte, name ...string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(s.path(name...)), 0o700))
	must(t, os.WriteFile(s.path(name...), content, 0o600))
}

// unusedInStorage lists the fields and the non-zero enum values of the storage proto that no record in a backup has.
func unusedInStorage(t *testing.T, backup []byte) []string {
	unused, file := nameSet{}, storagev1.File_curator_storage_v1_storage_proto
	unused.addAll(file.Messages(), file.Enums())
	_, body, _ := bytes.Cut(backup[:len(backup)-sha256.Size], []byte("\n"))
	for in := bytes.NewReader(body); in.Len() > 0; {
		record := &storagev1.BackupRecord{}
		must(t, protodelim.UnmarshalFrom(in, record))
		unused.removeUsed(record.ProtoReflect())
		for prefix, message := range map[string]proto.Message{
			"data/cluster": &storagev1.Cluster{}, "data/head": &storagev1.Head{}, "data/nodes/": &storagev1.Node{},
			"data/tickets/": &storagev1.Ticket{}, "data/users/": &storagev1.User{}, "data/wipes/": &storagev1.Wipe{}, "history/0": &storagev1.HistoryPage{},
			"data/facts/": &storagev1.FactSheet{}, "data/dossiers/": &storagev1.Dossier{}, "data/erasures/": &storagev1.Erasure{}, "history/receipts/": &storagev1.Receipt{},
			"data/outages/": &storagev1.Outage{}, "history/health/": &storagev1.HistoryPage{},
			"data/backups/": &storagev1.LastBackup{}, "data/moves/": &storagev1.Move{},
		} {
			if strings.HasPrefix(record.Key, prefix) {
				must(t, proto.Unmarshal(record.Value, message))
				unused.removeUsed(message.ProtoReflect())
			}
		}
	}
	return slices.Sorted(maps.Keys(unused))
}

type nameSet map[string]bool

func (set nameSet) addAll(messages protoreflect.MessageDescriptors, enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		for values, j := enums.Get(i).Values(), 1; j < values.Len(); j++ {
			set[string(values.Get(j).FullName())] = true
		}
	}
	for i := range messages.Len() {
		m := messages.Get(i)
		for j := range m.Fields().Len() {
			set[string(m.Fields().Get(j).FullName())] = true
		}
		set.addAll(m.Messages(), m.Enums())
	}
}

func (set nameSet) removeUsed(m protoreflect.Message) {
	for field, value := range m.Range {
		delete(set, string(field.FullName()))
		values := []protoreflect.Value{value}
		if field.IsList() {
			values = nil
			for i := range value.List().Len() {
				values = append(values, value.List().Get(i))
			}
		}
		for _, v := range values {
			if field.Enum() != nil {
				delete(set, string(field.Enum().Values().ByNumber(v.Enum()).FullName()))
			} else if field.Message() != nil {
				set.removeUsed(v.Message())
			}
		}
	}
}
