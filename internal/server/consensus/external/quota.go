package external

import (
	"bufio"
	"context"
	"crypto/tls"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	quotaMetric = "etcd_server_quota_backend_bytes "
	// A quota changes only when etcd restarts.
	quotaMaxAge = 10 * time.Second
)

// quotaReader learns the quota of an etcd before 3.6, which has it in its metrics but not in its status.
type quotaReader struct {
	url    string
	client *http.Client

	mu    sync.Mutex
	quota int64
	asked time.Time
}

func newQuotaReader(endpoint string, tlsConfig *tls.Config) *quotaReader {
	transport := &http.Transport{TLSClientConfig: tlsConfig.Clone(), DisableKeepAlives: true}
	return &quotaReader{url: endpoint + "/metrics", client: &http.Client{
		Transport: transport, Timeout: askTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// get returns the last quota that could be read, or zero if the endpoint has never served its metrics.
func (r *quotaReader) get(ctx context.Context) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.asked) >= quotaMaxAge {
		r.asked = time.Now()
		if quota, ok := r.read(ctx); ok {
			r.quota = quota
		}
	}
	return r.quota
}

func (r *quotaReader) read(ctx context.Context) (quota int64, ok bool) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	if err != nil {
		return 0, false
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return 0, false
	}
	defer resp.Body.Close()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if text, found := strings.CutPrefix(lines.Text(), quotaMetric); found {
			value, err := strconv.ParseFloat(text, 64)
			return int64(value), err == nil
		}
	}
	return 0, false
}
