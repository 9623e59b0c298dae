package web

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyLoopbackAddresses(t *testing.T) {
	for address, want := range map[string]string{
		"127.0.0.1:0": "127.0.0.1:0", "localhost:7836": "127.0.0.1:7836", "[::1]:7836": "[::1]:7836",
		":7836": "", "0.0.0.0:7836": "", "[::]:7836": "", "192.0.2.1:7836": "", "localhost.example:7836": "",
		"": "", "7836": "", "127.0.0.1": "", "127.0.0.1:65536": "",
	} {
		got, err := loopbackAddress(address)
		if want == "" && !errors.Is(err, ErrNotLoopback) || want != "" && got.String() != want {
			t.Errorf("%q gave %v, %v; want %q", address, got, err, want)
		}
	}
}

func TestEachRunHasItsOwnToken(t *testing.T) {
	seen := map[string]bool{}
	for range 2 {
		s, err := Listen("localhost:0")
		if err != nil {
			t.Fatal(err)
		}
		s.Close()
		if len(s.token) < 26 || seen[s.token] {
			t.Errorf("the token %q is short or repeated", s.token)
		}
		seen[s.token] = true
	}
}

func TestGuard(t *testing.T) {
	handler := guard("TOKEN", routes(nil, newState()))
	const local = "127.0.0.1:7836"
	for _, c := range []struct {
		method, host, path string
		want               int
	}{
		{"GET", local, "/TOKEN/", 200},
		{"GET", "localhost:9000", "/TOKEN/main.js", 200},
		{"GET", "[::1]:7836", "/TOKEN/selector?selector=rack", 200},
		{"GET", local, "/TOKEN", 302},
		{"GET", local, "/TOKEN/selector?selector=(", 400},
		{"GET", local, "/TOKEN/events?selector=(", 400},
		{"GET", local, "/TOKEN/node?id=none", 404},
		{"GET", local, "/", 403},
		{"GET", local, "/main.js", 403},
		{"GET", local, "/events", 403},
		{"GET", local, "/TOKE/events", 403},
		{"GET", local, "/TOKENS/events", 403},
		{"GET", local, "/other/../TOKEN/events", 403},
		{"GET", "site.example:7836", "/TOKEN/", 403},
		{"GET", "127.0.0.1.example", "/TOKEN/events", 403},
		{"GET", "", "/TOKEN/", 403},
		{"POST", local, "/TOKEN/events", 405},
		{"DELETE", local, "/TOKEN/node?id=a", 405},
	} {
		request, reply := httptest.NewRequest(c.method, c.path, http.NoBody), httptest.NewRecorder()
		request.Host = c.host
		handler.ServeHTTP(reply, request)
		if reply.Code != c.want {
			t.Errorf("%v: got %d: %s", c, reply.Code, reply.Body)
		}
		if !strings.HasPrefix(reply.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%v: no content security policy", c)
		}
		if c.want == 403 && strings.Contains(reply.Body.String()+reply.Header().Get("Location"), "TOKEN") {
			t.Errorf("%v: the refusal gives the token away", c)
		}
	}
}
