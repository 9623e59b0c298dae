package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

var escaper = strings.NewReplacer(`\`, `\\`, "<", `\<`, "*", `\*`, "|", `\|`, "[", `\[`, " _", ` \_`)

// title is the heading of a descriptor's section.
func title(d protoreflect.Descriptor) string {
	if _, ok := d.(protoreflect.MethodDescriptor); ok {
		return string(d.Name())
	}
	return strings.TrimPrefix(string(d.FullName()), api+".")
}

// link points to a descriptor's section, if it has one on this page.
func link(d protoreflect.Descriptor) string {
	if d.ParentFile().Package() != api {
		return string(d.FullName())
	}
	return fmt.Sprintf("[%s](#%s)", title(d), strings.ToLower(strings.ReplaceAll(title(d), ".", "")))
}

// comment returns the comment above a descriptor, without the space after each "//".
func comment(d protoreflect.Descriptor) string {
	text := d.ParentFile().SourceLocations().ByDescriptor(d).LeadingComments
	return strings.TrimSpace(strings.ReplaceAll(text, "\n ", "\n"))
}

// prose turns a comment into paragraphs. An indented one is laid out by hand, and becomes code.
func prose(comment string) string {
	paragraphs := strings.Split(comment, "\n\n")
	for i, text := range paragraphs {
		if strings.HasPrefix(text, " ") {
			paragraphs[i] = "```\n" + text + "\n```"
		} else {
			paragraphs[i] = escaper.Replace(text)
		}
	}
	return strings.Join(paragraphs, "\n\n")
}

// cell turns a comment into one line of a table.
func cell(comment string) string { return escaper.Replace(strings.Join(strings.Fields(comment), " ")) }
