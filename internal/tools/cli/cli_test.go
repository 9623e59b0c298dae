package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func manyNodes(n int) []*curatorv1.Node {
	nodes := make([]*curatorv1.Node, n)
	for i := range nodes {
		nodes[i] = &curatorv1.Node{
			Id: fmt.Sprintf("id_%d", i), Name: fmt.Sprintf("web-%d", i), State: stateUp,
			Labels: &curatorv1.NodeLabels{Pairs: []*curatorv1.NodeLabels_Pair{{Key: "rack", Value: fmt.Sprint(i / 40)}, {Key: "zone", Value: "west"}}},
		}
	}
	return nodes
}

func TestCSVCellsAreNoFormulas(t *testing.T) {
	for id, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@a": "'@a", "\ta": "'\ta", "\ra": "'\ra", "'a": "''a", `a,"b"=`: `a,"b"=`, "": "",
	} {
		var out bytes.Buffer
		if err := writeNodes(&out, "csv", []*curatorv1.Node{{Instance: &curatorv1.Instance{ExternalId: id}}}); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(&out).ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		if got := rows[1][slices.Index(rows[0], "external_id")]; got != want {
			t.Errorf("%q became %q, want %q", id, got, want)
		}
	}
}

func TestNodeTextCannotDriveATerminal(t *testing.T) {
	const text = "a\x1b[2J\u009b2J\a\rb"
	n := &curatorv1.Node{
		Name: "web-1", State: stateDecommissioning, Status: &curatorv1.NodeStatus{Version: text},
		Holds: []*curatorv1.Hold{{Name: "h", Reason: text}}, Decommission: &curatorv1.Decommission{LastError: text},
	}
	outputs := map[string]string{
		"describe": describe(n, nil, []*curatorv1.HistoryEntry{{Changes: []*curatorv1.Change{{NewValue: text}}}}).String(),
		"error":    message(errors.New(text)),
	}
	for _, format := range []string{"wide", "yaml"} {
		var out strings.Builder
		if err := writeNodes(&out, format, []*curatorv1.Node{n}); err != nil {
			t.Fatal(err)
		}
		outputs[format] = out.String()
	}
	for name, out := range outputs {
		if strings.ContainsAny(out, "\x1b\u009b\a\r") || !strings.Contains(out, "2J") {
			t.Errorf("%s shows %q", name, out)
		}
	}
}

func TestLongYAMLListIsOneDocument(t *testing.T) {
	var out bytes.Buffer
	if err := writeNodes(&out, "yaml", manyNodes(250)); err != nil {
		t.Fatal(err)
	}
	var got []nodeview.Node
	if err := yaml.Unmarshal(out.Bytes(), &got); err != nil || len(got) != 250 {
		t.Errorf("read %d nodes, error %v", len(got), err)
	}
}

func TestDamagedBackupLeavesTheOldFile(t *testing.T) {
	sum := sha256.Sum256([]byte("records"))
	whole := "records" + string(sum[:])
	dir := t.TempDir()
	path := filepath.Join(dir, "backup")
	for _, content := range []string{whole, whole[:len(whole)-1], "R" + whole[1:], whole + "x", "short", ""} {
		err := replaceFile(path, func(f *os.File) error {
			_, err := f.WriteString(content)
			return errors.Join(err, verifyBackup(f, nil))
		})
		if (err == nil) != (content == whole) {
			t.Errorf("%q: error %v", content, err)
		}
		kept, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(dir); string(kept) != whole || len(files) != 1 {
			t.Errorf("%q left %q and the files %v", content, kept, files)
		}
	}
}

// slowStream sends a message after each of its pauses.
type slowStream struct {
	grpc.ClientStream
	ctx    context.Context
	pauses []time.Duration
}

func (s *slowStream) Recv() (*int, error) {
	if len(s.pauses) == 0 {
		return nil, io.EOF
	}
	select {
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	case <-time.After(s.pauses[0]):
		s.pauses = s.pauses[1:]
		return new(int), nil
	}
}

func TestDefaultTimeoutEndsOnlySilence(t *testing.T) {
	const s = time.Second
	for _, tc := range []struct {
		pauses []time.Duration
		given  bool
		want   error
	}{
		{pauses: []time.Duration{29 * s, 29 * s, 29 * s}},
		{pauses: []time.Duration{s, 31 * s}, want: errTimedOut},
		{pauses: []time.Duration{time.Hour}, given: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			open := func(ctx context.Context, _ *int, _ ...grpc.CallOption) (grpc.ServerStreamingClient[int], error) {
				return &slowStream{ctx: ctx, pauses: tc.pauses}, nil
			}
			err := receive(t.Context(), &env{patience: callTimeout, timeoutGiven: tc.given}, open, nil, func(*int) error {
				time.Sleep(time.Minute) // as behind a pager
				return nil
			})
			if !errors.Is(err, tc.want) {
				t.Errorf("%+v: error %v", tc, err)
			}
		})
	}
}

func TestTimeAtAPromptDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, cmd := &env{timeout: 10 * time.Second}, &cobra.Command{}
		cmd.SetContext(t.Context())
		if err := e.start(cmd); err != nil {
			t.Fatal(err)
		}
		time.Sleep(4 * time.Second)
		resume := e.stopClock()
		time.Sleep(time.Hour)
		resume()
		answered := time.Now()
		<-cmd.Context().Done()
		if left, cause := time.Since(answered), context.Cause(cmd.Context()); left != 6*time.Second || !errors.Is(cause, errTimedOut) {
			t.Errorf("ended %s after the answer, with %v", left, cause)
		}
	})
}

func TestInterruptedChangeSaysHowFarItGot(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = out.Close() }()
	ctx, interrupt := context.WithCancelCause(t.Context())
	defer interrupt(nil)
	e := &env{console: newConsole(out, out)}
	err = e.change(ctx, named([]string{"a", "b", "c", "d", "e"}), 1, func(ctx context.Context, t target) (string, error) {
		switch t.id {
		case "b":
			return "", errors.New("refused")
		case "c":
			interrupt(errInterrupted)
		}
		return t.name + " changed", ctx.Err()
	})
	if want := "interrupted; 2 of 5 done, 1 failed and 2 not tried"; err == nil || err.Error() != want {
		t.Errorf("error %v, want %s", err, want)
	}
	if got, _ := os.ReadFile(out.Name()); string(got) != "a changed\nError: b: refused\nc changed\n" {
		t.Errorf("printed %q", got)
	}
}

func TestSpan(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "30d": 30 * day, "1d12h": 36 * time.Hour, "0": 0, "-1h": 0, "7": 0, "d": 0, "1.5d": 0, "999999d": 0,
	} {
		var s span
		if err := s.Set(text); time.Duration(s) != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %s, error %v", text, &s, err)
		}
	}
}

func BenchmarkWriteNodes(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		nodes := manyNodes(size)
		for _, format := range nodeFormats {
			b.Run(fmt.Sprintf("%s/%d", format, size), func(b *testing.B) {
				for b.Loop() {
					if err := writeNodes(io.Discard, format, nodes); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func TestWhenACountMustBeTyped(t *testing.T) {
	for nodes, want := range map[[2]int]bool{{1, 1}: false, {2, 8}: false, {2, 7}: true, {10, 1000}: false, {11, 1000}: true} {
		if got := needsCount(nodes[0], nodes[1]); got != want {
			t.Errorf("%d of %d: got %v", nodes[0], nodes[1], got)
		}
	}
}
