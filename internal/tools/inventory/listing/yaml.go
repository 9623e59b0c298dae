package listing

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

const (
	yamlPieceBytes = 64 << 10
	maxYAMLDepth   = 100
)

// readYAML rewrites YAML as JSON, so that one reader serves both. Every scalar becomes the text that was typed:
// 007, 1.10 and no stay as they are.
func readYAML(b *builder, text []byte) error {
	var documents []value
	nullLine := 0 // of a null that is spelled out; an empty document is only a stray "---"
	budget := 1<<20 + 20*len(text)
	for linesBefore, piece := range yamlPieces(text) {
		d := yaml.NewDecoder(bytes.NewReader(piece))
		for {
			var root yaml.Node
			if err := d.Decode(&root); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return describeYAMLError(err, linesBefore)
			}
			if len(documents) == 0 && isAnsibleYAML(root.Content[0]) {
				return errAnsibleSource
			}
			if top := root.Content[0]; top.Tag == "!!null" && top.Value != "" {
				nullLine = linesBefore + top.Line
			}
			w := yamlWriter{budget: budget, linesBefore: linesBefore}
			if err := w.write(root.Content[0], 0); err != nil {
				return err
			}
			budget = w.budget - len(w.out)
			documents = append(documents, w.out)
		}
	}
	if !slices.ContainsFunc(documents, func(v value) bool { return !v.isNull() }) {
		return errEmpty
	}
	if nullLine > 0 {
		return fmt.Errorf("the page at line %d %w", nullLine, errNullPage)
	}
	return readDocuments(b, documents, YAML)
}

var yamlAnchor = regexp.MustCompile(`(^|[\s\[{,])&\S`)

// yamlPieces cuts a top-level list between its items, since the parser's tree takes some fifty times the memory
// of its text. It yields each piece with the number of lines before it.
func yamlPieces(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		lines := 0
		start := bytes.TrimPrefix(bytes.TrimSpace(text), []byte("---"))
		anchored := bytes.Contains(text, []byte("&")) && yamlAnchor.Match(text)
		divisible := bytes.HasPrefix(firstStatement(start), []byte("- ")) && !anchored
		for divisible && len(text) > yamlPieceBytes {
			i := bytes.Index(text[yamlPieceBytes:], []byte("\n- "))
			if i < 0 {
				break
			}
			piece := text[:yamlPieceBytes+i+1]
			if !yield(lines, piece) {
				return
			}
			lines += bytes.Count(piece, []byte("\n"))
			text = text[len(piece):]
		}
		yield(lines, text)
	}
}

func describeYAMLError(err error, linesBefore int) error {
	var line int
	if _, err := fmt.Sscanf(err.Error(), "yaml: line %d:", &line); err != nil {
		return errors.New("not valid YAML; check the indentation, and put quotes around a value that starts with * or & or contains ': '")
	}
	return fmt.Errorf("near line %d: not valid YAML, or cut short; check the quotes, and indent with spaces", linesBefore+line)
}

// isAnsibleYAML recognises a plugin's configuration, and a map of groups.
func isAnsibleYAML(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode {
		return false
	}
	for i := 0; i < len(root.Content); i += 2 {
		key, group := root.Content[i].Value, root.Content[i+1]
		if key == "plugin" {
			return true
		}
		for j := 0; group.Kind == yaml.MappingNode && j < len(group.Content); j += 2 {
			if k := group.Content[j].Value; (k == "hosts" || k == "children") && group.Content[j+1].Kind == yaml.MappingNode {
				return true
			}
		}
	}
	return false
}

type yamlWriter struct {
	out []byte
	// budget bounds len(out) plus the merging done, both of which aliases can make grow exponentially.
	budget      int
	linesBefore int
}

func (w *yamlWriter) errorf(n *yaml.Node, message string) error {
	return fmt.Errorf("line %d: %s", w.linesBefore+n.Line, message)
}

func (w *yamlWriter) check(n *yaml.Node, depth int) error {
	if depth > maxYAMLDepth || len(w.out) > min(w.budget, 2*MaxBytes) {
		return w.errorf(n, "the YAML is nested too deeply, or its aliases make it too large; write it out plainly")
	}
	return nil
}

func (w *yamlWriter) write(n *yaml.Node, depth int) error {
	if err := w.check(n, depth); err != nil {
		return err
	}
	switch {
	case n.Kind == yaml.AliasNode:
		return w.write(n.Alias, depth+1)
	case n.Kind == yaml.MappingNode:
		w.out = append(w.out, '{')
		if err := w.members(n, map[string]bool{}, depth); err != nil {
			return err
		}
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), '}')
	case n.Kind == yaml.SequenceNode:
		w.out = append(w.out, '[')
		for _, item := range n.Content {
			if err := w.write(item, depth+1); err != nil {
				return err
			}
			w.out = append(w.out, ',')
		}
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), ']')
	case n.Tag == "!!null":
		w.out = append(w.out, "null"...)
	default:
		w.out, _ = jsontext.AppendQuote(w.out, n.Value) // which replaces what is not UTF-8
	}
	return nil
}

// members writes those members of a mapping that are not written yet, and then those that it merges with "<<".
func (w *yamlWriter) members(n *yaml.Node, written map[string]bool, depth int) error {
	w.budget -= 1 + len(n.Content)
	if err := w.check(n, depth); err != nil {
		return err
	}
	if n.Kind == yaml.AliasNode {
		return w.members(n.Alias, written, depth+1)
	}
	if n.Kind != yaml.MappingNode {
		return w.errorf(n, "only a map can be merged with <<")
	}
	var merged []*yaml.Node
	own := map[string]bool{}
	for i := 0; i < len(n.Content); i += 2 {
		key, member := n.Content[i], n.Content[i+1]
		switch {
		case key.Tag == "!!merge" && member.Kind == yaml.SequenceNode:
			merged = append(merged, member.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, member)
		case key.Kind != yaml.ScalarNode:
			return w.errorf(key, "a key is not plain text; put quotes around a value that starts with {{")
		case own[key.Value]:
			return w.errorf(key, "a key stands twice in one entry; remove one, or start the next entry with '- '")
		case !written[key.Value]:
			written[key.Value] = true
			w.out, _ = jsontext.AppendQuote(w.out, key.Value)
			w.out = append(w.out, ':')
			if err := w.write(member, depth+1); err != nil {
				return err
			}
			w.out = append(w.out, ',')
		}
		own[key.Value] = true
	}
	for _, m := range merged {
		if err := w.members(m, written, depth+1); err != nil {
			return err
		}
	}
	return nil
}
