package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// keepWriting has a client write, one call after another, until the result is called. No write may fail or be lost.
func keepWriting(t *testing.T, c *client.Client, ref string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	written := 0
	writer.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
			if _, err := c.Management().SetNodeLabels(t.Context(), &v1.SetNodeLabelsRequest{Id: ref, Upsert: pairs("count", fmt.Sprint(written+1))}); err != nil {
				t.Errorf("write %d to %s: %v", written+1, ref, err)
				return
			}
			written++
		}
	})
	t.Cleanup(func() { cancel(); writer.Wait() })
	return func() {
		cancel()
		writer.Wait()
		equal(t, fmt.Sprint(written), nodeview.Labels(get(t, c, ref))["count"])
	}
}

// peerTLS is what the holder of a peer CA can present, at either end. It believes anyone.
func peerTLS(t *testing.T, ca *identity.CA) *tls.Config {
	cert := is(identity.ServerCertificate(ca, identity.NewKey(), "*.peer."+identity.ServerName)).ok(t)
	return &tls.Config{Certificates: []tls.Certificate{cert}, InsecureSkipVerify: true}
}

// askPeerPort returns a connection that is left open after an answer.
func askPeerPort(t *testing.T, address string, settings *tls.Config) (net.Conn, error) {
	conn, err := tls.Dial("tcp", address, settings)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprint(conn, "GET /raft/probing HTTP/1.1\r\nHost: peer\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return nil, err
	}
	return conn, reply.Body.Close()
}

// awaitClose fails if the connection stays open. It gives up before a member would close an idle one.
func awaitClose(t *testing.T, conn net.Conn) {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
	if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
		t.Fatal("a connection from before the rotation is still open")
	}
}

// handshakesAt stands at a member's peer address, and returns the connections of those among the first callers who
// accept its certificate. It never answers them.
func handshakesAt(t *testing.T, address string, settings *tls.Config) (accepted []net.Conn) {
	listener := is(tls.Listen("tcp", address, settings)).ok(t)
	defer listener.Close()
	for range 6 {
		conn := is(listener.Accept()).ok(t).(*tls.Conn)
		if conn.HandshakeContext(limit(t)) == nil {
			accepted = append(accepted, conn)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	return accepted
}

func TestAfterARotationAThiefsCopiesAreWorthless(t *testing.T) {
	t.Parallel()
	ctx, configs := limit(t), []curator.Config{quickConfig(t, "a"), newConfig(t, "b"), newConfig(t, "c")}
	founder, founderAdmin := found(t, configs[0])
	first := dial(t, founderAdmin)
	servers := []*curator.Server{founder, join(t, first, configs[1]), join(t, first, configs[2])}
	oldTicket, machines := ticket(t, first), make([]*testAgent, 100)
	for i := range machines {
		machines[i] = newTestAgent(t, fmt.Sprint("n-", i), oldTicket).start(t)
	}
	for _, m := range machines {
		awaitHealthy(t, first, m.config.Name)
	}

	// The theft. A copy of one agent that never moves shows that each attack would work on such a one.
	stolenBackup, stolen := takeBackup(t, first), secretsOf(t, configs[2].DataDir)
	machines[0].stop()
	unmovedState := copyFolder(t, machines[0].config.StateDir)
	machines[0].start(t)
	must(t, servers[2].Stop())
	stolenFolder, oldPeer := copyFolder(t, configs[2].DataDir), peerTLS(t, stolen.PeerCA.parse(t))
	dialedThief := handshakesAt(t, configs[2].PeerListen, oldPeer)
	equal(t, true, len(dialedThief) > 0)
	servers[2] = start(t, configs[2])
	allHealthy(t, first, "a", "b", "c")

	// The admin of the founder's folder is stolen too, so it goes first.
	equal(t, true, rotationOf(t, first).Admins[0].Founder)
	key := identity.NewKey()
	rescuer := withKey(founderAdmin, key)
	rescuer.Certificate = is(first.Management().AddUser(ctx, &v1.AddUserRequest{Name: "rescuer", Role: v1.UserRole_USER_ROLE_ADMIN, PublicKey: key.Public()})).ok(t).CertificatePem
	admin, adminFile := dialFile(t, rescuer)
	is(admin.Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: "admin"})).ok(t)

	oldMember := withKey(founderAdmin, is(identity.ParseKey([]byte(stolen.Key))).ok(t))
	openPeer := is(askPeerPort(t, configs[0].PeerListen, oldPeer)).ok(t)
	asRescuer := auth.Forwarding(ctx, auth.Origin{Key: key.Fingerprint()})
	forwarded := is(v1.NewCuratorServiceClient(plain(t, oldMember, configs[0].Listen)).Watch(asRescuer, watchAll)).ok(t)
	is(forwarded.Recv()).ok(t)
	underOldCA := is(v1.NewCuratorServiceClient(plain(t, rescuer, configs[0].Listen)).Watch(ctx, watchAll)).ok(t)

	var stops []func()
	for i, config := range configs {
		stops = append(stops, keepWriting(t, dial(t, rescuer, client.WithEndpoints(config.Listen)), fmt.Sprint("n-", i)))
	}
	startRotation(t, admin)
	ready := awaitStep(t, admin, moveClients)
	equal(t, 100, int(ready.MovedNodes))
	is(collect(forwarded, nil)).refused(t, fault.NotServing, "has replaced its key")
	for _, conn := range append(dialedThief, openPeer) {
		awaitClose(t, conn)
	}
	for _, m := range machines[:50] {
		m.stop() // these have moved, and do not see the finish
	}
	finishRotation(t, admin, false).ok(t)
	equal(t, codes.Unavailable, status.Code(is(collect(underOldCA, nil)).err))
	for _, stop := range stops {
		stop()
	}

	current := is(client.LoadConfig(adminFile)).ok(t)
	for _, config := range configs {
		saved := string(is(os.ReadFile(filepath.Join(config.DataDir, "member.json"))).ok(t))
		for _, secret := range []string{stolen.Key, stolen.CA.Key, stolen.PeerCA.Key} {
			line := strings.Split(secret, "\n")[2]
			equal(t, false, strings.Contains(saved, line) || bytes.Contains(takeBackup(t, admin), []byte(line)))
		}
		equal(t, true, is(askPeerPort(t, config.PeerListen, oldPeer)).err != nil)
		oldMember.CA, oldMember.NextCA = current.CA, current.NextCA
		asMember := peerv1.NewPeerServiceClient(dial(t, oldMember, client.WithEndpoints(config.Listen)))
		is(asMember.Join(ctx, &peerv1.JoinRequest{})).refused(t, fault.UnknownIdentity, "not on record")
	}

	// The members, which have not restarted, do not take the thief for a peer either.
	must(t, servers[2].Stop())
	equal(t, 0, len(handshakesAt(t, configs[2].PeerListen, oldPeer)))
	impostor := configs[2]
	impostor.DataDir = copyFolder(t, stolenFolder)
	server := start(t, impostor)
	settle(t, admin, "n-0", "with", "two-members")
	equal(t, map[string]bool{"a": true, "b": true, "c": false}, members(t, admin))
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	complains(t, server.WaitReady(brief), "deadline")
	must(t, server.Stop())

	// The thief takes the cluster's addresses, with a server from each copy, and orders every machine wiped.
	for _, m := range machines {
		m.stop()
	}
	must(t, servers[0].Stop())
	must(t, servers[1].Stop())
	ctx = limit(t) // this half is as long again
	fromBackup, fromFolder := configs[2], configs[2]
	fromBackup.DataDir, fromFolder.DataDir = t.TempDir(), stolenFolder
	is(curator.Restore(ctx, fromBackup, bytes.NewReader(stolenBackup))).ok(t)
	is(curator.Recover(ctx, fromFolder)).ok(t)
	for round, config := range []curator.Config{fromBackup, fromFolder} {
		server, thief := start(t, config), dial(t, founderAdmin, client.WithEndpoints(config.Listen))
		if round == 1 { // with a successor of its own, and an abort before that
			startRotation(t, thief)
			becomes(t, "the thief has a new CA", moveClients, func() v1.RotationStep { return rotationOf(t, thief).Step })
			is(thief.Management().AbortCARotation(ctx, &v1.AbortCARotationRequest{})).ok(t)
			startRotation(t, thief)
			becomes(t, "the thief has another", moveClients, func() v1.RotationStep { return rotationOf(t, thief).Step })
		}
		unmoved := newTestAgent(t, "n-0", "")
		unmoved.config.StateDir = copyFolder(t, unmovedState)
		for _, m := range machines {
			is(thief.Management().DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: m.config.Name})).ok(t)
		}
		for _, m := range append(slices.Clone(machines), unmoved) {
			m.start(t)
		}
		becomes(t, "the agent that has not moved is wiped", 1, unmoved.wipes.Load)
		unmoved.stop()
		for _, m := range machines {
			m.says(t, "its certificate is from a different CA")
			m.stop()
			equal(t, 0, m.wipes.Load())
			equal(t, ready.NextCa, m.trusted(t))
		}
		must(t, server.Stop())
	}

	for _, config := range configs {
		start(t, config)
	}
	for _, m := range machines {
		m.start(t)
	}
	for _, m := range machines {
		m.says(t, connected)
	}
}

func TestAMemberWhoseKeyAThiefReplacesFirstStopsAndSaysSo(t *testing.T) {
	t.Parallel()
	ctx, config := limit(t), newConfig(t, "b")
	_, adminConfig := found(t, newConfig(t, "a"))
	admin := dial(t, adminConfig)
	join(t, admin, newConfig(t, "c"))
	victim := join(t, admin, config)
	is(admin.Management().FinalizeUpgrade(ctx, &v1.FinalizeUpgradeRequest{})).ok(t)
	must(t, victim.Stop())
	startRotation(t, admin)
	awaitStep(t, admin, v1.RotationStep_ROTATION_STEP_MEMBER_KEYS, "b")
	finishRotation(t, admin, true).refused(t, fault.WrongState, "--force cannot leave behind: b;")

	thief := &playedMember{config: adminConfig, key: is(identity.ParseKey([]byte(secretsOf(t, config.DataDir).Key))).ok(t)}
	thief.takeStep(t, admin)
	complains(t, start(t, config).Wait(), "has taken the member's place")
}
