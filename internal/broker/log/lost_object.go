package log

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"waybill/internal/broker/errs"
	"waybill/internal/broker/rows"
	"waybill/internal/core/keyindex"
	"waybill/internal/store/tier"
)

// WriteOff names an object that an operator gives up.
type WriteOff = tier.WriteOff

// ObjectLoss is what goes with a lost object of the archive.
type ObjectLoss struct {
	// Place names the partition. It is empty if that has been deleted.
	Place string
	// Chunks and Bytes are zero for a part of a key index, which is built again, and for a copy of what is still local.
	Chunks int
	Bytes  int64
}

// WriteOffObject gives up what is lost of an object, as if those chunks were damaged.
func (ls Logs) WriteOffObject(ctx context.Context, w WriteOff) (result ObjectLoss, _ error) {
	l := ls.Current()
	if l.tier == nil {
		return result, errs.Conflict("this server has no archive")
	}
	if !strings.HasPrefix(w.URL, "s3://") {
		return result, errs.Invalid("name the object by its whole URL, s3://BUCKET/PREFIX/..., as the alert archive_failing does")
	}
	loss, err := l.tier.WriteOff(ctx, w)
	switch {
	case errors.Is(err, tier.ErrUnknownObject):
		return result, fmt.Errorf("%w: %w", errs.NotFound("object", w.URL), err)
	case errors.Is(err, tier.ErrNotLost), errors.Is(err, tier.ErrNoWitness):
		return result, errs.Conflict("nothing was written off: %v", err)
	case err != nil:
		return result, rows.StoreError(err)
	}
	group := rows.Key(loss.Group)
	l.commits.Lock()
	p := l.Partition(group.Owner(), group.Partition())
	if p != nil {
		_, result.Place = p.newLoss()
	}
	l.commits.Unlock()
	if p != nil && rows.Kind(group[0]) == rows.Chunk {
		result.Chunks, result.Bytes = len(loss.Keys), loss.Bytes
	}
	for i := 0; i < len(loss.Keys) && p != nil && !w.DryRun && err == nil; i++ {
		if key := rows.Key(loss.Keys[i]); rows.Kind(key[0]) == rows.Chunk {
			_, err = p.mend(ctx, int64(key.Last64()), fmt.Errorf("the object %s was written off", w.URL))
		} else {
			p.distrust(keyindex.Stretch{ID: binary.BigEndian.Uint64(key[len(group):])})
		}
	}
	if err != nil {
		// A neighbour in another lost object has this effect.
		l.commits.Complain(ctx, "the chunks of a lost object will become a gap when they are next read", err)
	}
	return result, nil
}
