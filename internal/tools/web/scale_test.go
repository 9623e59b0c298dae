package web

import (
	"fmt"
	"slices"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/performance"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// largeFleet returns the URL of 10,000 nodes in 250 racks, and a member.
func largeFleet(t testing.TB) (site, string) {
	s := newSite(t)
	machines := make([]*machine, 10_000)
	for i := range machines {
		machines[i] = &machine{
			Name:   fmt.Sprint("node-", i),
			Labels: pairs("rack", fmt.Sprint("r", i/40), "zone", fmt.Sprint("z", i%3), "serial", fmt.Sprint("s", i)),
		}
	}
	s.expect(machines...)
	server, _ := serve(t, s.Admin())
	return s, server.URL()
}

// largeViews has ways to look at it, each with the node that comes last.
var largeViews = []struct{ fragment, last string }{
	{"group=rack", "curatord-1"}, {"group=serial", "curatord-1"}, {"group=", "node-9999"}, {"view=table", "node-9999"},
}

func TestTenThousandNodes(t *testing.T) {
	t.Parallel()
	browser := newTab(t)
	s, url := largeFleet(t)
	for _, view := range largeViews {
		t.Run(view.fragment, func(t *testing.T) {
			p := browser.open(t, url+"#"+view.fragment)
			p.reads("#total", "10,001 nodes")
			p.press("f", kb.Enter, kb.End)
			p.shows("#pointed", view.last+" ")
			p.holds(`{
				const cursor = document.getElementById(document.activeElement.getAttribute("aria-activedescendant"));
				cursor.getBoundingClientRect().bottom <= document.activeElement.getBoundingClientRect().bottom
			}`)
			if elements := evaluate[int](p, `document.querySelectorAll("*").length`); elements > 5000 {
				t.Errorf("the document has %d elements", elements)
			}
		})
	}
	p := browser.open(t, url+"#selector=rack%3Dr7")
	p.press("m", kb.ArrowDown, kb.ArrowDown, kb.ArrowUp, kb.ArrowUp)
	p.shows("#pointed", "node-280 ")
	s.label("node-9999", "rack", "r7")
	p.reads(".card", "r7 41")
}

// BenchmarkPage measures the CPU time of the page's main thread at 10,000 nodes, for an update in which 40 nodes go
// down or come back, and for scrolling by half a window. Other threads turn the result into pixels.
func BenchmarkPage(b *testing.B) {
	browser := newTab(b)
	_, url := largeFleet(b)
	steps := [][2]string{
		{"update", `app.receive({ nodes: nodes.slice(0, 40).map((n) => ({ ...n, condition: i % 2 ? "down" : "healthy" })) })`},
		{"scroll", `element.scrollTop = (i * element.clientHeight / 2) % element.scrollHeight`},
	}
	for _, view := range largeViews {
		for _, step := range steps {
			b.Run(view.fragment+"/"+step[0], func(b *testing.B) {
				p := browser.open(b, url+"#"+view.fragment)
				if _, err := chromedp.Call(p.ctx, performance.Enable, performance.EnableParams{TimeDomain: "threadTicks"}); err != nil {
					b.Fatal(err)
				}
				before := p.busySeconds()
				for i := 0; b.Loop(); i++ {
					evaluate[bool](p, fmt.Sprintf(`import("./app.js").then(async (app) => {
						const [i, { element, nodes }] = [%d, app.stage()];
						%s;
						await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
						return true;
					})`, i, step[1]))
				}
				b.ReportMetric((p.busySeconds()-before)*1000/float64(b.N), "cpu-ms/op")
				b.ReportMetric(0, "ns/op") // That would be mostly waiting for frames.
				if _, err := chromedp.Call(p.ctx, performance.Disable, cdp.Empty{}); err != nil {
					b.Fatal(err)
				}
			})
		}
	}
}

func (p tab) busySeconds() float64 {
	got, err := chromedp.Call(p.ctx, performance.GetMetrics, cdp.Empty{})
	if err != nil {
		p.Fatal(err)
	}
	return got.Metrics[slices.IndexFunc(got.Metrics, func(m *performance.Metric) bool { return m.Name == "TaskDuration" })].Value
}
