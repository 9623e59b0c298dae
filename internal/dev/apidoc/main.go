// Apidoc writes the reference of the gRPC API, as one Markdown page, to the file that its argument names. It reads
// the descriptors that "buf build" prints, since those compiled into Go have lost their comments.
package main

import (
	"io"
	"log"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
)

//go:generate sh -c "go run github.com/bufbuild/buf/cmd/buf@v1.75.0 build ../../.. --as-file-descriptor-set -o - | go run . ../../../docs/api.md"

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: apidoc FILE < DESCRIPTORS")
	}
	text, err := generate(os.Stdin)
	if err == nil {
		err = os.WriteFile(os.Args[1], text, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func generate(descriptors io.Reader) ([]byte, error) {
	encoded, err := io.ReadAll(descriptors)
	if err != nil {
		return nil, err
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(encoded, &set); err != nil {
		return nil, err
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return nil, err
	}
	return render(files)
}
