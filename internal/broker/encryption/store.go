package encryption

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"waybill/internal/broker/documents"
	"waybill/internal/broker/rows"
	"waybill/internal/store"
)

// secretRows are the starts of the keys whose rows are encrypted. Their plain values must be JSON or text.
var secretRows = []rows.Key{
	rows.Subscription.All(),
	documents.Key("source", ""),
	documents.Key("sns.signing", ""),
	documents.Key("user", ""),
	documents.Key("key-check", ""),
	documents.Key("erasure", ""),
}

func holdsSecrets(key []byte) bool {
	if len(key) == 0 || rows.Kind(key[0]) != rows.Subscription && rows.Kind(key[0]) != rows.Document {
		return false
	}
	return slices.ContainsFunc(secretRows, func(prefix rows.Key) bool { return bytes.HasPrefix(key, prefix) })
}

// Wrap returns a store that shows s decrypted, and encrypts what is written to it.
func (k *Keys) Wrap(s store.Store) store.Store { return &encrypting{s, k} }

// Opener is Wrap for each store that open gives. It first rewrites the rows that are plain or under a
// previous key. Each row says which key it needs, so a crash halfway does no harm.
func (k *Keys) Opener(open store.Opener) store.Opener {
	return func(ctx context.Context) (store.Store, error) {
		s, err := open(ctx)
		if err != nil {
			return nil, err
		}
		for i := 0; k != nil && i < len(secretRows); i++ {
			if err := k.rewrite(ctx, s, secretRows[i]); err != nil {
				return nil, errors.Join(err, s.Close())
			}
		}
		return k.Wrap(s), nil
	}
}

// Rewrote reports whether an Opener has replaced rows, whose earlier values the store's files may still hold.
func (k *Keys) Rewrote() bool { return k != nil && k.rewrote.Load() }

func (k *Keys) rewrite(ctx context.Context, s store.Store, prefix rows.Key) error {
	for from := prefix; ; {
		found, err := s.Scan(ctx, store.Range{From: from, To: prefix.End(), MaxRows: 4096, MaxBytes: 4 << 20})
		if err != nil || len(found) == 0 {
			return err
		}
		var batch store.Batch
		for _, row := range found {
			if k.isCurrent(row.Value) {
				continue
			}
			plain, err := k.decrypt(row.Key, row.Value)
			if err != nil {
				return err
			}
			batch.Set(row.Key, k.encrypt(row.Key, plain))
		}
		if !batch.Empty() {
			k.rewrote.Store(true)
			if err := s.Commit(ctx, &batch); err != nil {
				return err
			}
		}
		from = rows.Key(found[len(found)-1].Key).Next()
	}
}

// Snapshots returns a database whose snapshots are decrypted.
func (k *Keys) Snapshots(db store.Database) store.Database { return decrypted{db, k} }

type decrypted struct {
	store.Database
	keys *Keys
}

func (d decrypted) Snapshot(ctx context.Context, namespace string) (store.Store, error) {
	s, err := d.Database.Snapshot(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return d.keys.Wrap(s), nil
}

type encrypting struct {
	store.Store
	keys *Keys
}

func (s *encrypting) Commit(ctx context.Context, batch *store.Batch) error {
	isSecret := func(w store.Write) bool { return !w.Delete && holdsSecrets(w.Key) }
	if s.keys == nil || !slices.ContainsFunc(batch.Writes, isSecret) {
		return s.Store.Commit(ctx, batch)
	}
	encrypted := *batch
	encrypted.Writes = slices.Clone(batch.Writes)
	for i, w := range encrypted.Writes {
		if isSecret(w) {
			encrypted.Writes[i].Value = s.keys.encrypt(w.Key, w.Value)
		}
	}
	return s.Store.Commit(ctx, &encrypted)
}

func (s *encrypting) Get(ctx context.Context, keys ...[]byte) ([][]byte, error) {
	values, err := s.Store.Get(ctx, keys...)
	for i := 0; i < len(values) && err == nil; i++ {
		values[i], err = s.keys.decrypt(keys[i], values[i])
	}
	if err != nil {
		return nil, err
	}
	return values, nil
}

func (s *encrypting) Scan(ctx context.Context, r store.Range) ([]store.Row, error) {
	found, err := s.Store.Scan(ctx, r)
	for i := 0; i < len(found) && err == nil; i++ {
		found[i].Value, err = s.keys.decrypt(found[i].Key, found[i].Value)
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}
