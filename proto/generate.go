// Package proto holds the protocol definitions. Regenerate the Go code beside them with
//
//	go generate ./proto
package proto

//go:generate go run github.com/bufbuild/buf/cmd/buf@v1.75.0 generate ..
