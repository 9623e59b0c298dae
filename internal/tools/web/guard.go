package web

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// ErrNotLoopback refuses an address that other machines could reach, since the page is plain HTTP.
var ErrNotLoopback = errors.New("not a loopback HOST:PORT")

// policy lets the page load and call only this server, and makes the browser refuse to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// loopbackHost resolves no name, because whoever controls a name can point it at loopback.
func loopbackHost(host string) (netip.Addr, bool) {
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	return ip, err == nil && ip.IsLoopback()
}

func loopbackAddress(address string) (netip.AddrPort, error) {
	host, digits, _ := net.SplitHostPort(address) // Both are empty if it is malformed.
	ip, ok := loopbackHost(host)
	port, err := strconv.ParseUint(digits, 10, 16)
	if !ok || err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is %w", address, ErrNotLoopback)
	}
	return netip.AddrPortFrom(ip, uint16(port)), nil
}

// guard admits GET requests for a loopback host whose path starts with the token. There, unlike in a cookie, the
// token reaches no other local port, and every relative URL of the page carries it. The host's port is not checked,
// since a tunnel may change it.
func guard(token string, next http.Handler) http.Handler {
	next = http.StripPrefix("/"+token, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")

		_, local := loopbackHost((&url.URL{Host: r.Host}).Hostname())
		given, _, inside := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case !local:
			http.Error(w, "This page answers only under localhost or a loopback address.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1:
			http.Error(w, "Open the whole URL that curatorctl ui printed. Each run has a new one.", http.StatusForbidden)
		case r.Method != http.MethodGet:
			h.Set("Allow", http.MethodGet)
			http.Error(w, "This page is read-only.", http.StatusMethodNotAllowed)
		case !inside:
			http.Redirect(w, r, "/"+token+"/", http.StatusFound)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
