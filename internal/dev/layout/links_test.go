package layout

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode = regexp.MustCompile("`[^`]*`")
	linkTarget = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)`)
	heading    = regexp.MustCompile(`(?m)^#{1,6} +(.+)$`)
	notInSlug  = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

// anchors returns the anchors of a page's headings, as GitHub makes them.
func anchors(page []byte) map[string]bool {
	found := map[string]bool{}
	for _, match := range heading.FindAllSubmatch(fencedCode.ReplaceAll(page, nil), -1) {
		slug := strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(string(match[1])), ""), " ", "-")
		anchor := slug
		for n := 1; found[anchor]; n++ {
			anchor = fmt.Sprint(slug, "-", n)
		}
		found[anchor] = true
	}
	return found
}

// brokenLinks returns the relative links on a page that lead to no file or no heading.
func brokenLinks(t *testing.T, files fs.FS, name string) (broken []string) {
	page, err := fs.ReadFile(files, name)
	if err != nil {
		t.Fatal(err)
	}
	anchorsOf := map[string]map[string]bool{}
	for _, match := range linkTarget.FindAllSubmatch(inlineCode.ReplaceAll(fencedCode.ReplaceAll(page, nil), nil), -1) {
		link := string(match[1]) + string(match[2])
		to, err := url.Parse(link)
		if err == nil && to.IsAbs() {
			continue
		}
		target := name
		if err == nil && to.Path != "" {
			target = path.Join(path.Dir(name), to.Path)
			_, err = fs.Stat(files, target)
		}
		if err == nil && to.Fragment != "" && anchorsOf[target] == nil {
			var text []byte
			text, err = fs.ReadFile(files, target)
			anchorsOf[target] = anchors(text)
		}
		if err != nil || to.Fragment != "" && !anchorsOf[target][to.Fragment] {
			broken = append(broken, link)
		}
	}
	return broken
}

func TestLinksInTheManualResolve(t *testing.T) {
	files, pages := os.DirFS(root), []string{"README.md"}
	err := fs.WalkDir(files, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range pages {
		for _, link := range brokenLinks(t, files, page) {
			t.Errorf("%s links to %s, which does not exist", page, link)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"top.md": {Data: []byte("# The `node.json` file\n## Twice\n## Twice\n```sh\n# comment\n```\n")},
		"docs/a.md": {Data: []byte("# Own\n[a](#own) [b](../top.md#the-nodejson-file) [c](../top.md#twice-1) [d](https://example.com/x) `[e](code)`\n" +
			"[f](#other) ![g](gone.png) [`h`](../top.md#comment) [i](top.md)\n\n[j]: lost.md\n")},
	}
	if diff := cmp.Diff([]string{"#other", "gone.png", "../top.md#comment", "top.md", "lost.md"}, brokenLinks(t, files, "docs/a.md")); diff != "" {
		t.Error(diff)
	}
}
