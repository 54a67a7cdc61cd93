package client

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Bodies are written in the object store's format, but not with the library's
// Put. That costs two more round trips, and cleans up after a full store with a
// purge, which senders may not do: the chunks left behind would keep it full.

// Workers fetch a body one chunk at a time, so large chunks save round trips.
const chunkBytes = 512 << 10

// object is both the name of a stored body and the last token of its chunks' subject.
type object string

func (c *Client) chunkSubject(body object) string {
	return "$O." + c.queue.BodyStore() + ".C." + string(body)
}

// upload stores a large body, all of it or none. The worker removes it.
func (c *Client) upload(ctx context.Context, data []byte, digest string) (object, error) {
	body := object(rand.Text())
	err := c.writeObject(ctx, body, data, digest)
	if err != nil {
		c.discard(body)
	}
	return body, err
}

func (c *Client) writeObject(ctx context.Context, body object, data []byte, digest string) error {
	sum, err := hex.DecodeString(digest)
	if err != nil {
		return err
	}
	// A chunk reaches the worker in base64, and must still fit in a message.
	chunkSize := min(chunkBytes, max(int(c.queue.Conn.MaxPayload())/2, 1024))
	info := jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: string(body), Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(chunkSize)}},
		Bucket:     c.queue.BodyStore(),
		NUID:       string(body),
		Size:       uint64(len(data)),
		Digest:     "SHA-256=" + base64.URLEncoding.EncodeToString(sum),
	}
	for chunk := range slices.Chunk(data, chunkSize) {
		if err := c.store(ctx, &nats.Msg{Subject: c.chunkSubject(body), Data: chunk}); err != nil {
			return err
		}
		info.Chunks++
	}
	description, err := json.Marshal(info)
	if err != nil {
		return err
	}
	subject := "$O." + info.Bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(info.Name))
	return c.store(ctx, &nats.Msg{Subject: subject, Data: description})
}

// discard replaces the chunks of a body that no job names with one empty message.
func (c *Client) discard(body object) {
	rollUp := &nats.Msg{Subject: c.chunkSubject(body), Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}}
	_ = c.queue.Conn.PublishMsg(rollUp) // at worst, the body stays until it expires
}
