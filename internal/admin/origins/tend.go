package origins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"waybill/internal/admin/audit"
	"waybill/internal/broker"
	"waybill/internal/broker/global"
)

// Run looks after the origins until ctx ends. A server that has none sends no request.
func (r *Registry) Run(ctx context.Context) {
	const firstPause, longestPause = time.Second, time.Minute
	for pause := firstPause; ctx.Err() == nil; {
		if err := r.tend(ctx, false); err != nil && ctx.Err() == nil {
			r.config.Logger.Warn("cannot look after the servers that this one was copied from, and keeps trying", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		case <-r.wake:
			pause = firstPause
		}
	}
}

// Reach takes an erasure to the origins. When it succeeds, those that were replaced have no object left, and the
// restore points of the others are marked.
func (r *Registry) Reach(ctx context.Context) error {
	if r == nil {
		return nil
	} else if r.config.Archive == nil {
		return r.noteErasure(ctx)
	}
	if err := r.tend(ctx, true); err != nil {
		return err
	}
	for _, o := range r.stored() {
		if o.ReplacedBy == r.config.ID && !o.isEmpty {
			return fmt.Errorf("the objects of server %s are not yet deleted: %s", o.id, o.waiting)
		}
	}
	return nil
}

func (r *Registry) noteErasure(ctx context.Context) (err error) {
	now := time.Now().UTC()
	for _, o := range r.stored() {
		err = errors.Join(err, r.change(ctx, o.id, func(_ *global.Change, d *document) error {
			d.Left, d.ErasedAt = cmp.Or(d.Left, now), now
			return nil
		}))
	}
	return err
}

func (r *Registry) tend(ctx context.Context, isErasing bool) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var failures []error
	for _, id := range r.config.Archive.Twins() {
		if r.config.Documents.View().Get(documentKind, id) == nil {
			failures = append(failures, r.change(ctx, id, func(_ *global.Change, d *document) error { d.Left = time.Now().UTC(); return nil }))
		}
	}
	for _, o := range r.stored() {
		failures = append(failures, r.look(ctx, o, isErasing))
	}
	// An origin's directory holds its marks on older ones, so none is deleted before this server has made its own.
	if err := errors.Join(failures...); err != nil {
		return err
	}
	for _, o := range r.stored() {
		if o.isEmpty {
			continue
		}
		waiting, err := r.letGo(ctx, o)
		if o.waiting = waiting; err != nil {
			o.waiting, failures = err.Error(), append(failures, err)
		}
		r.sightings.Store(o.id, o.sighting)
	}
	return errors.Join(failures...)
}

// look finds what an origin has and what is needed of it, and keeps its mark up to date.
func (r *Registry) look(ctx context.Context, o origin, isErasing bool) error {
	archive, logger := r.config.Archive, r.config.Logger
	exists, err := archive.Exists(ctx, o.id)
	if err != nil {
		return err
	}
	if !exists && o.isEmpty && o.neededBytes == 0 {
		return nil
	}
	neededBytes, missing, err := archive.Needed(ctx, o.id)
	if err != nil {
		return err
	}
	seen := sighting{isEmpty: !exists, neededBytes: neededBytes, missing: len(missing), waiting: o.waiting}
	if len(missing) > 0 {
		seen.missingSince = cmp.Or(o.missingSince, time.Now().UTC())
	}
	if len(missing) > o.missing {
		logger.Error("objects that this copy needs are gone from its origin's directory", "origin", o.id, "count", len(missing), "first", missing[:min(len(missing), 10)])
	}
	if _, known := r.sightings.Swap(o.id, seen); !known && exists && o.ReplacedBy != r.config.ID {
		logger.Warn(`this store is a copy, and its origin's objects stay in the archive until you run "waybill origin replace"`, "origin", o.id)
	}
	if isErasing {
		o.ErasedAt = time.Now().UTC()
		if err := r.change(ctx, o.id, func(_ *global.Change, d *document) error { d.ErasedAt = o.ErasedAt; return nil }); err != nil {
			return err
		}
	}
	if !exists || !o.ErasedAt.After(r.marked[o.id]) || r.config.ReadOnly && !isErasing {
		return nil
	}
	if err := archive.MarkErased(ctx, o.id, o.ErasedAt); err != nil {
		return fmt.Errorf("mark the restore points of server %s: %w", o.id, err)
	}
	r.marked[o.id] = o.ErasedAt
	return nil
}

// letGo deletes a replaced origin's objects once nothing needs them, or else says what does.
func (r *Registry) letGo(ctx context.Context, o origin) (waiting string, _ error) {
	const notReplaced = "it has not been replaced"
	archive := r.config.Archive
	if o.ReplacedBy != r.config.ID {
		return notReplaced, nil
	} else if r.config.ReadOnly {
		return "this server runs with --no-outbound", nil
	}
	if isBack, err := r.standDown(ctx, o); isBack || err != nil {
		return notReplaced, err
	}
	if isCopied := o.neededBytes == 0; isCopied == o.CopiedAt.IsZero() {
		if o.CopiedAt = (time.Time{}); isCopied {
			o.CopiedAt = time.Now().UTC()
		}
		if err := r.change(ctx, o.id, func(_ *global.Change, d *document) error { d.CopiedAt = o.CopiedAt; return nil }); err != nil {
			return "", err
		}
	}
	isErased, expiry := !o.ErasedAt.IsZero(), o.Left.Add(r.config.Retention)
	switch {
	case o.CopiedAt.IsZero():
		return "this server is still copying the archived log", nil
	case archive.IsBeingRead():
		return "a running backup may need its archived log", nil
	case !isErased && time.Now().Before(expiry):
		return "its restore points are kept until " + expiry.Format(time.RFC3339), nil
	case !isErased && archive.ReachesBack(o.CopiedAt):
		return "this server's older restore points may need its archived log", nil
	case archive.ReachesBack(o.CopiedAt):
		if err := archive.Cut(ctx); err != nil {
			return "", err
		}
		// A snapshot can take hours.
		if isBack, err := r.standDown(ctx, o); isBack || err != nil {
			return notReplaced, err
		}
	}
	if err := archive.Delete(ctx, o.id); err != nil {
		return "", err
	}
	return "", r.change(ctx, o.id, func(c *global.Change, d *document) error {
		d.IsDeleted = true
		action := audit.On(audit.Delete, "origin", o.id)
		action.Via, action.Detail = "server", "its restore points and its archived log"
		return audit.RecordGlobal(c, broker.DefaultNamespace, action)
	})
}

// standDown takes back the replacement of an origin that has run since.
func (r *Registry) standDown(ctx context.Context, o origin) (isBack bool, _ error) {
	heard, _, err := r.config.Archive.LastHeard(ctx, o.id)
	if err != nil || !heard.After(o.Heard) {
		return false, err
	}
	r.config.Logger.Error("a server that this one replaced has run again, so it no longer counts as replaced and its objects stay", "origin", o.id)
	return true, r.change(ctx, o.id, func(_ *global.Change, d *document) error { d.ReplacedBy = ""; return nil })
}
