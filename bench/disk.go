package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"time"
)

// syncedDisk is the disk by itself, in the directory where the servers keep their data.
var syncedDisk = contender{
	name: "the disk", durability: "appends 1 MiB and syncs, again and again",
	start: func(context.Context) (runner, func(), error) { return appendSynced, func() {}, nil },
}

// appendSynced writes as many bytes as the messages' bodies have.
func appendSynced(ctx context.Context, messages int) (_ figures, err error) {
	file, err := os.CreateTemp("", "disk-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	block := make([]byte, mebibyte)
	_, _ = rand.Read(block)
	began := time.Now()
	for left := messages * payloadBytes; left > 0; left -= len(block) {
		_, err := file.Write(block[:min(left, len(block))])
		if err := errors.Join(err, file.Sync(), ctx.Err()); err != nil {
			return nil, err
		}
	}
	return figures{perSecond: float64(messages) / time.Since(began).Seconds()}, nil
}
