package integration

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestEveryMethodAnswersEveryCallerOverHTTPAsOverGRPC(t *testing.T) {
	t.Parallel()
	c := newHTTPCluster(t, 2)
	all := map[string]client.Config{
		"none": {CA: c.config.CA}, "self-signed": withKey(c.config, identity.NewKey()), "node": c.enrol(t, "node"), "admin": c.config,
		"viewer": c.user(t, "viewer", v1.UserRole_USER_ROLE_VIEWER), "operator": c.user(t, "operator", v1.UserRole_USER_ROLE_OPERATOR),
		"revoked": c.user(t, "revoked", v1.UserRole_USER_ROLE_ADMIN), "scoped": c.user(t, "scoped", v1.UserRole_USER_ROLE_OPERATOR),
	}
	scope := &v1.Scope{Selector: "team=a", Allow: []v1.UserAction{mayLabel, mayTicket}}
	is(c.admin.Management().UpdateUser(limit(t), &v1.UpdateUserRequest{Name: "scoped", Scope: scope, UpdateMask: mask("scope")})).ok(t)
	is(c.admin.Management().RevokeUser(limit(t), &v1.RevokeUserRequest{Name: "revoked"})).ok(t)
	asFailure := func(err error) (f httpFailure) {
		if err != nil {
			reason := strings.TrimPrefix(fault.ReasonOf(err).String(), "ERROR_REASON_")
			f = httpFailure{Code: connect.Code(status.Code(err)).String(), Reason: reason, Message: status.Convert(err).Message()}
		}
		return f
	}

	for i, member := range c.members {
		for kind, config := range all {
			conn, caller := plain(t, config, member.Endpoint()), callerOf(t, config, member.HTTPAddress(), httpVersions[1-i])
			for _, m := range everyMethod() {
				body, request := "{}", proto.Message(&emptypb.Empty{})
				if m.Name() == "StartCARotation" { // or the second call would find the first one's rotation
					body, request = `{"dry_run": true}`, &v1.StartCARotationRequest{DryRun: true}
				}
				reply := caller.send(http.MethodPost, "/"+string(m.Parent().FullName())+"/"+string(m.Name()), strings.NewReader(body), "Content-Type", "application/json")
				if m.Parent().Name() != "ManagementService" || m.IsStreamingServer() {
					reply.refused(http.StatusNotFound, "NOT_FOUND", string(m.Name()))
					continue
				}
				got, want := reply.failure(), asFailure(invoke(limit(t), conn, m, request))
				if got.Field = ""; got != want {
					t.Errorf("%s calling %s on %s: %+v, but over gRPC %+v", kind, m.Name(), member.Name(), got, want)
				}
			}
			want := asFailure(is(collect(v1.NewManagementServiceClient(conn).ListNodes(limit(t), &v1.ListNodesRequest{}))).err)
			for _, path := range []string{"/v1/nodes", "/v1/nodes/node", "/v1/events", "/v1/prometheus/targets", "/v1/prometheus/metrics"} {
				if got := caller.get(path).failure(); got != want {
					t.Errorf("%s getting %s from %s: %+v, but over gRPC %+v", kind, path, member.Name(), got, want)
				}
			}
		}
	}
}

func TestAWriteOverHTTPIsItsCallersOnEveryMember(t *testing.T) {
	t.Parallel()
	c := newHTTPCluster(t, 2)
	c.enrol(t, "n")
	for _, member := range c.members {
		name := "via-" + member.Name()
		caller := callerOf(t, c.user(t, name, v1.UserRole_USER_ROLE_OPERATOR), member.HTTPAddress(), "HTTP/1.1")
		before := get(t, c.admin, "n").Version
		caller.post("SetNodeLabels", `{"id": "n", "upsert": [{"key": "a", "value": "dry"}], "dry_run": true}`).ok()
		caller.post("SetNodeLabels", `{"id": "n", "upsert": [{"key": "a", "value": "dry"}], "dryRun": true}`).ok()
		equal(t, before, get(t, c.admin, "n").Version)

		// A file from Windows has a byte order mark.
		body, reply := "\ufeff"+`{"id": "n", "reason": "ü"}`+"\r\n", &v1.StartMaintenanceResponse{}
		must(t, protojson.Unmarshal([]byte(caller.post("StartMaintenance", body, "Content-Type", "Application/JSON; charset=UTF-8").ok()), reply))
		equal(t, []string{name, "ü"}, []string{reply.Node.Maintenance.RequestedBy, get(t, c.admin, "n").Maintenance.Reason})
		caller.post("ListUsers", "").ok()

		standard := connect.NewClient[v1.EndMaintenanceRequest, v1.EndMaintenanceResponse](caller.client, caller.base+methodPath+"EndMaintenance", connect.WithProtoJSON())
		equal(t, nil, is(standard.CallUnary(limit(t), connect.NewRequest(&v1.EndMaintenanceRequest{Id: "n"}))).ok(t).Msg.Node.Maintenance)
		equal(t, connect.CodeNotFound, connect.CodeOf(is(standard.CallUnary(limit(t), connect.NewRequest(&v1.EndMaintenanceRequest{Id: "x"}))).err))
	}
}

func TestMistakesOverHTTPGetTheirCauseAndChangeNothing(t *testing.T) {
	t.Parallel()
	c := newHTTPCluster(t, 2)
	c.enrol(t, "n")
	before := get(t, c.admin, "n").Version
	large := `{"id": "n"` + strings.Repeat(" ", 1<<20) + "}"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	is(io.WriteString(packer, large)).ok(t)
	must(t, packer.Close())

	for i, member := range c.members {
		h := callerOf(t, c.config, member.HTTPAddress(), httpVersions[i])
		equal(t, "selecter", h.get("/v1/nodes?selecter=a").refused(400, "INVALID", "takes selector, filter").Field)
		h.get("/v1/nodes/n?selector=a").refused(400, "INVALID", "takes none")
		h.get("/v1/nodes?selector=a&selector=b").refused(400, "INVALID", "give it once")
		h.get("/v1/nodes?selector=a;b").refused(400, "INVALID", "--data-urlencode")
		h.get("/v1/nodes?selector=%zz").refused(400, "INVALID", "--data-urlencode")
		h.get("/v1/nodes?selector=%ff").refused(400, "INVALID", "UTF-8")
		h.get("/v1/nodes/%ff").refused(400, "INVALID", "UTF-8")
		equal(t, "selector", h.get("/v1/nodes?selector=a+in").refused(400, "INVALID", "").Field)
		equal(t, "filter", h.get("/v1/prometheus/metrics?filter=nodename").refused(400, "INVALID", "nodename").Field)
		longest := url.QueryEscape(strings.Repeat("(", 16<<10+1))
		h.get("/v1/nodes?selector="+longest+"&filter="+longest).refused(400, "INVALID", "")
		h.get("/v1/prometheus/targets?port=65536").refused(400, "INVALID", "1 to 65535")
		h.get("/v1/nodes/nobody").refused(404, "NOT_FOUND", "nobody")
		h.get("/v1/node").refused(404, "NOT_FOUND", "/v1/nodes/NODE")
		h.send("GET", "/v1/nodes", strings.NewReader("selector=a")).refused(400, "INVALID", "--get")
		h.send("DELETE", "/v1/nodes/n", nil).refused(405, "INVALID", "takes GET")
		h.get(methodPath+"ListUsers").refused(405, "INVALID", "takes POST")

		h.post("Decommission", `{"id": "n"}`).refused(404, "NOT_FOUND", "DecommissionNode")
		h.post("DecommissionNode", `{"id": "n", "dryrun": true}`).refused(400, "INVALID", "dry_run")
		h.post("DecommissionNode?dry_run=true", `{"id": "n"}`).refused(400, "INVALID", "JSON body")
		h.post("DecommissionNode", `{"id": "n"`).refused(400, "INVALID", "DecommissionNodeRequest")
		h.post("DecommissionNode", "{\"id\": \"\xff\"}").refused(400, "INVALID", "UTF-8")
		h.post("DecommissionNode", `{"id": "n"}`, "Content-Encoding", "br").refused(415, "INVALID", "uncompressed")
		h.post("DecommissionNode", `{"id": "n"}`, "Connect-Timeout-Ms", "0").refused(504, "DEADLINE_EXCEEDED", "")
		h.post("DecommissionNode", `{"id": "n", "expected_version": 999999}`).refused(409, "STALE_VERSION", "")
		h.post("DecommissionNode", `{"id": "m0"}`).refused(409, "WRONG_STATE", "member")
		h.post("DecommissionNode", large).refused(413, "LIMIT", "1048576")
		h.post("DecommissionNode", packed.String(), "Content-Encoding", "gzip").refused(415, "INVALID", "uncompressed")
		unmeasured := io.MultiReader(strings.NewReader(large))
		h.send("POST", methodPath+"DecommissionNode", unmeasured, "Content-Type", "application/json").refused(413, "LIMIT", "1048576")
		h.post("SetNodeLabels", protojson.Format(&v1.SetNodeLabelsRequest{Id: "n", Upsert: numbered(129, "v")})).refused(422, "LIMIT", "128")
	}
	equal(t, before, get(t, c.admin, "n").Version)
}

func TestAPageFromAnotherOriginCannotWrite(t *testing.T) {
	t.Parallel()
	c := newHTTPCluster(t, 1)
	h, body := callerOf(t, c.config, c.members[0].HTTPAddress(), "HTTP/2.0"), `{"id": "m0", "upsert": [{"key": "a", "value": "b"}]}`
	before := get(t, c.admin, "m0").Version
	for _, headers := range [][]string{
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://example.org"}, {"Origin", "null"}, {"Origin", "https://127.0.0.1"},
	} {
		h.post("SetNodeLabels", body, headers...).refused(403, "DENIED", "another origin")
	}
	// A browser that sends neither header can use only these types without a preflight.
	for _, kind := range []string{"", "text/plain", "text/plain; application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"} {
		h.post("SetNodeLabels", body, "Content-Type", kind).refused(415, "INVALID", "--json")
	}
	preflight := h.send("OPTIONS", methodPath+"SetNodeLabels", nil, "Origin", "https://example.org", "Access-Control-Request-Method", "POST")
	preflight.refused(405, "INVALID", "")
	h.get(methodPath+"SetNodeLabels?encoding=json&message="+url.QueryEscape(body)).refused(405, "INVALID", "")
	equal(t, before, get(t, c.admin, "m0").Version)

	for _, reply := range []httpReply{preflight, h.send("GET", "/v1/nodes", nil, "Origin", "https://example.org")} {
		header := reply.Header.Get
		equal(t, []string{"", "same-origin", "nosniff"}, []string{header("Access-Control-Allow-Origin"), header("Cross-Origin-Resource-Policy"), header("X-Content-Type-Options")})
	}
	h.post("SetNodeLabels", body, "Origin", h.base).ok()
}
