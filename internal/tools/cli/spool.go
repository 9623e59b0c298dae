package cli

import (
	"bytes"
	"compress/flate"
	"context"
	"errors"
	"io"

	"google.golang.org/protobuf/proto"
)

// spool holds a long reply, compressed, and decodes one message at a time. Printing straight from the stream would need
// less still, but a failover would then leave half an output, and a table or an export must see all before it can begin.
type spool[Item any] struct {
	messages [][]byte
	count    int
	decode   func([]byte) ([]Item, error)
}

// spoolItems is [collect] for a reply that would take too much memory once it is decoded.
func spoolItems[Req, Resp, Item any, Message interface {
	*Resp
	proto.Message
}](ctx context.Context, e *env, method streamer[Req, Resp], req *Req, of func(Message) []Item) (*spool[Item], error) {
	s := &spool[Item]{decode: func(encoded []byte) ([]Item, error) {
		resp := Message(new(Resp))
		err := proto.Unmarshal(encoded, resp)
		return of(resp), err
	}}
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(nil, flate.BestSpeed) // the level is valid
	return s, repeatable(ctx, func() error {
		s.messages, s.count = nil, 0
		return receive(ctx, e, method, req, func(resp *Resp) error {
			encoded, err := proto.Marshal(Message(resp))
			if err != nil {
				return err
			}
			packed.Reset()
			packer.Reset(&packed)
			_, err = packer.Write(encoded)
			err = errors.Join(err, packer.Close())
			s.messages, s.count = append(s.messages, bytes.Clone(packed.Bytes())), s.count+len(of(resp))
			return err
		})
	})
}

// each calls f with every item, up to the first error.
func (s *spool[Item]) each(f func(Item) error) error {
	for _, packed := range s.messages {
		encoded, err := io.ReadAll(flate.NewReader(bytes.NewReader(packed)))
		if err != nil {
			return err
		}
		items, err := s.decode(encoded)
		if err != nil {
			return err
		}
		for _, item := range items {
			if err := f(item); err != nil {
				return err
			}
		}
	}
	return nil
}
