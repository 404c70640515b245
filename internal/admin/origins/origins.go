// Package origins knows the servers that a store was restored, salvaged or copied from. Their objects in the
// archive are deleted only after an operator has said that this server replaces them.
//
// Each server with an archive notes its own id in a global document. Every way of copying a store takes those
// along, and gives the copy another id. So a document with another's id names an origin.
package origins

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"waybill/client"
	"waybill/internal/admin/audit"
	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/global"
)

const (
	documentKind            = "origin"
	replaceVerb  audit.Verb = "replace"
)

// document is named by a server's id.
type document struct {
	Archives
	// Left is when a copy first started, and zero while the store is still that server's.
	Left time.Time `json:"left,omitzero"`
	// IsPartial says that only some namespaces came from it.
	IsPartial bool      `json:"partial,omitempty"`
	ErasedAt  time.Time `json:"erased_at,omitzero"`
	// ReplacedBy keeps a copy of the replacement from inheriting its right. Heard is the origin's last sign of life before that.
	ReplacedBy string    `json:"replaced_by,omitempty"`
	Heard      time.Time `json:"heard,omitzero"`
	// CopiedAt is when the replacement was first seen to need none of its objects.
	CopiedAt  time.Time `json:"copied_at,omitzero"`
	IsDeleted bool      `json:"deleted,omitempty"`
}

// Archive is what this server and its origins have in the archive.
type Archive interface {
	Exists(ctx context.Context, id string) (bool, error)
	// LastHeard is by the archive's clock. Until quietUntil, the origin may be running and give no other sign.
	LastHeard(ctx context.Context, id string) (at, quietUntil time.Time, _ error)
	// Needed is how much of an origin's log the store refers to, and the URLs of those objects that are gone.
	Needed(ctx context.Context, id string) (bytes int64, missing []string, _ error)
	// MarkErased keeps a restore from taking the origin's restore points unawares.
	MarkErased(ctx context.Context, id string, at time.Time) error
	Delete(ctx context.Context, id string) error

	// IsBeingRead reports whether a backup is reading the store, as it may have been before the log was copied.
	IsBeingRead() bool
	// Twins are origins that the store has gained while running, by turning out to be a clone of a disk.
	Twins() []string
	// ReachesBack reports whether this server may have a restore point from a time or before. Cut ends all but the latest.
	ReachesBack(to time.Time) bool
	Cut(ctx context.Context) error
}

// Config is what a Registry needs.
type Config struct {
	// ID is that of this server's store.
	ID string
	// URL is that of the archive, which Open notes unless it is ReadOnly.
	URL       string
	Documents *global.Documents
	Archive   Archive
	ReadOnly  bool
	// Retention is how long a replaced origin's restore points stay. Silence is how long Replace listens.
	Retention, Silence time.Duration
	Logger             *slog.Logger
}

// Registry is a server's origins. A nil one lists none.
type Registry struct {
	config Config
	wake   chan struct{}
	// turn admits one look at a time, and guards marked, which holds the time in each origin's mark.
	turn   chan struct{}
	marked map[string]time.Time
	// sightings holds a sighting by id.
	sightings sync.Map
}

// sighting is what the last look found of an origin.
type sighting struct {
	isEmpty      bool
	neededBytes  int64
	missing      int
	missingSince time.Time
	waiting      string
}

// Open notes that the store is now this server's. It sends no request to the archive.
func Open(ctx context.Context, config Config) (*Registry, error) {
	r := &Registry{config: config, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), marked: map[string]time.Time{}}
	return r, config.Documents.Update(ctx, func(c *global.Change) error {
		all, err := global.Decode[document](c.View, documentKind)
		stored, known := all[config.ID]
		own := document{Archives: stored.Archives}
		if !config.ReadOnly {
			own.Archives = own.movedTo(config.URL)
		}
		if err == nil && (!known || !reflect.DeepEqual(stored, own)) {
			err = c.PutJSON(documentKind, config.ID, own)
		}
		for id, d := range all {
			if err == nil && id != config.ID && d.Left.IsZero() {
				d.Left = time.Now().UTC()
				err = c.PutJSON(documentKind, id, d)
			}
		}
		return err
	})
}

// Any reports whether the store, or one that it was made from, has ever been served with an archive.
func Any(v global.View) bool { return len(v.Names(documentKind)) > 0 }

// Unreachable is the registry of a server that has no archive. It can only note each erasure, for a later start that has one.
func Unreachable(id string, documents *global.Documents) *Registry {
	return &Registry{config: Config{ID: id, Documents: documents}}
}

// Restored is the document that names a server from which a store has been restored, whole or in part.
func Restored(id string, isPartial bool) documents.Document {
	value, _ := json.Marshal(document{IsPartial: isPartial}) // It has only plain values.
	return documents.Document{Kind: documentKind, Name: id, Value: value}
}

// Check verifies the stored documents.
func Check(v global.View) error {
	_, err := global.Decode[document](v, documentKind)
	return err
}

type origin struct {
	id string
	document
	sighting
}

// stored leaves out the origins that have been deleted.
func (r *Registry) stored() (found []origin) {
	if r == nil {
		return nil
	}
	view := r.config.Documents.View()
	for _, id := range view.Names(documentKind) {
		o := origin{id: id}
		if seen, ok := r.sightings.Load(id); ok {
			o.sighting = seen.(sighting)
		}
		// Open has refused a document that is malformed.
		if json.Unmarshal(view.Get(documentKind, id), &o.document) == nil && id != r.config.ID && !o.IsDeleted {
			found = append(found, o)
		}
	}
	return found
}

func (r *Registry) change(ctx context.Context, id string, edit func(*global.Change, *document) error) error {
	return r.config.Documents.Update(ctx, func(c *global.Change) error {
		all, err := global.Decode[document](c.View, documentKind)
		if err != nil {
			return err
		}
		d := all[id]
		if err := edit(c, &d); err != nil {
			return err
		}
		return c.PutJSON(documentKind, id, d)
	})
}

// List gives the origins that have objects, or whose objects are missed.
func (r *Registry) List() []client.Origin {
	list := []client.Origin{}
	for _, o := range r.stored() {
		if r.config.Archive != nil && (!o.isEmpty || o.missing > 0) {
			list = append(list, r.shown(o))
		}
	}
	return list
}

func (r *Registry) shown(o origin) client.Origin {
	return client.Origin{
		ID: o.id, Since: o.Left, Replaced: o.ReplacedBy == r.config.ID, ErasedAt: o.ErasedAt,
		NeededBytes: o.neededBytes, MissingObjects: o.missing, MissingSince: o.missingSince, Waiting: o.waiting,
	}
}

// Replace records that an origin is gone for good, unless it is heard from. by and via are audit.Action's User
// and Via, and the caller has checked their rights.
func (r *Registry) Replace(ctx context.Context, id, by, via string) (none client.Origin, _ error) {
	for _, o := range r.stored() {
		switch {
		case o.id != id:
			continue
		case r.config.Archive == nil:
			return none, errs.Conflict("this server was started without --archive, so it replaces no other")
		case o.ReplacedBy == r.config.ID:
			return r.shown(o), nil
		case o.IsPartial:
			return none, errs.Conflict("only some namespaces were restored from server %s, so this one cannot replace it: delete its directory in the archive yourself", id)
		case r.config.ReadOnly:
			return none, errs.Conflict("a server with --no-outbound only reads the archive, so it replaces no other")
		}
		heard, err := r.listen(ctx, id)
		if err != nil {
			return none, err
		}
		defer wait.Wake(r.wake)
		err = r.change(ctx, id, func(c *global.Change, d *document) error {
			d.ReplacedBy, d.Heard, d.CopiedAt = r.config.ID, heard, time.Time{}
			action := audit.On(replaceVerb, "origin", id)
			action.User, action.Via, action.Detail = by, via, "its restore points and its archived log may be deleted"
			o.document, o.waiting = *d, ""
			return audit.RecordGlobal(c, broker.DefaultNamespace, action)
		})
		return r.shown(o), err
	}
	return none, errs.NotFound("origin", id)
}

// listen gives an origin's last sign of life, if it has had the time to give another.
func (r *Registry) listen(ctx context.Context, id string) (time.Time, error) {
	before, quietUntil, err := r.config.Archive.LastHeard(ctx, id)
	if err == nil && time.Now().Before(quietUntil) {
		return before, errs.Conflict("server %s sends no heartbeat, and wrote to the archive at %s, so it may be running: stop it, or try again after %s",
			id, before.UTC().Format(time.RFC3339), quietUntil.UTC().Format(time.RFC3339))
	}
	var after time.Time
	if err == nil {
		wait.Sleep(ctx, r.config.Silence)
		after, _, err = r.config.Archive.LastHeard(ctx, id)
	}
	switch {
	case ctx.Err() != nil:
		return before, ctx.Err()
	case err != nil:
		return before, errs.Unavailable(fmt.Sprintf("cannot tell whether server %s is running: %v", id, err))
	case after.After(before):
		return before, errs.Conflict("server %s is running: stop it for good before you replace it", id)
	}
	return before, nil
}

// Unreached says, for a person, where the events of an erasure that was done at a time may still be.
func (r *Registry) Unreached(doneAt time.Time) (notes []string) {
	for _, o := range r.stored() {
		if o.isEmpty || o.Left.IsZero() || doneAt.Before(o.Left) {
			continue
		}
		advice := fmt.Sprintf(`If it is gone for good, run "waybill origin replace %s". Otherwise erase the key there too.`, o.id)
		if r.config.Archive == nil {
			advice = "Start this server with its --archive, so that no restore brings them back unawares, or delete that server's directory there."
		} else if o.ReplacedBy == r.config.ID {
			advice = `They are about to be deleted, as "waybill origin list" shows.`
		} else if o.IsPartial {
			advice = "Erase the key there too, or delete that server's directory in the archive."
		}
		notes = append(notes, fmt.Sprintf("This store is a copy of server %s, whose objects in the archive may still hold the events. %s", o.id, advice))
	}
	return notes
}
