package embedded

import (
	"fmt"
	"net/http"
	"reflect"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
)

// divertTransports puts the connections that etcd opens under trust. It must come before the server starts.
//
// etcd reads its CA file once, and takes neither a transport nor a verifier from its caller. Without this, only a
// restart would stop a member from taking raft's messages from whoever has a former peer CA's key. So it finds etcd's
// three transports by the names of their fields. It changes no field, and uses only their public methods.
func divertTransports(server *etcdserver.EtcdServer, trust *peerTrust) error {
	raft, err := findField[rafthttp.Transport](server, "r", "transport")
	if err != nil {
		return err
	}
	for _, path := range [][]string{{"peerRt"}, {"r", "transport", "streamRt"}, {"r", "transport", "pipelineRt"}} {
		own, err := findField[http.Transport](server, path...)
		if err != nil {
			return err
		}
		own.RegisterProtocol("https", trust.secure(own.Clone()))
	}
	// The streams began to dial when the server was made.
	for _, member := range server.Cluster().Members() {
		if raft.Get(member.ID) != nil {
			raft.RemovePeer(member.ID)
			raft.AddPeer(member.ID, member.PeerURLs)
		}
	}
	return nil
}

// findField returns the pointer that lies at the end of a path of fields.
func findField[T any](server *etcdserver.EtcdServer, path ...string) (*T, error) {
	v := reflect.ValueOf(server)
	for _, name := range path {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			break
		}
		if v = v.FieldByName(name); v.Kind() == reflect.Interface {
			v = v.Elem()
		}
	}
	if !v.IsValid() || v.Type() != reflect.TypeFor[*T]() || v.IsNil() {
		return nil, fmt.Errorf("this version of etcd has no transport at %v; build with the version that Curator's go.mod names", path)
	}
	return (*T)(v.UnsafePointer()), nil
}
