package accounts

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"waybill/internal/access/auth"
	"waybill/internal/broker/global"
)

// Directory keeps the set that every door asks equal to the users of the settings and the stored ones.
type Directory struct {
	set    *auth.Users
	docs   *global.Documents
	logger *slog.Logger

	// mu is taken after the lock of docs.
	mu sync.Mutex
	// settings and stored are replaced, and never changed.
	settings *auth.Users
	stored   map[string]Account
	closed   bool
	// overlapEnd fires when the next previous secret ends.
	overlapEnd *time.Timer
	// hidden holds the stored users who have been warned of, because one of the settings is in their way.
	hidden map[string]bool
}

// Open takes a set that holds the users of the settings, and keeps it up to date until life ends.
func Open(life context.Context, set *auth.Users, docs *global.Documents, logger *slog.Logger) (*Directory, error) {
	d := &Directory{set: set, docs: docs, logger: logger, settings: &auth.Users{}}
	if err := d.settings.Replace(set); err != nil {
		return nil, err
	}
	d.overlapEnd = time.AfterFunc(MaxOverlap, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		_ = d.join(d.settings) // These users have been joined before.
	})
	context.AfterFunc(life, func() { d.overlapEnd.Stop() })
	if err := docs.Follow(d.follow); err != nil {
		return nil, err
	}
	if !set.Open() && len(set.List()) == 0 {
		logger.Warn("every user has been deleted, so nobody can log in: start the server with WAYBILL_ADMIN_SECRET, or add a user to the settings file")
	}
	return d, nil
}

func (d *Directory) follow(v global.View) error {
	stored, err := load(v)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stored, d.closed = stored, v.Get(closedKind, "") != nil
	return d.join(d.settings)
}

// Reload replaces the users of the settings, and logs which of them have changed.
func (d *Directory) Reload(settings *auth.Users) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.settings
	if err := d.join(settings); err != nil {
		return err
	}
	d.logReload(before, settings)
	return nil
}

func (d *Directory) logReload(before, after *auth.Users) {
	accountsOf := func(set *auth.Users) map[string]*Account {
		all := map[string]*Account{}
		for _, u := range set.List() {
			all[u.Name] = &Account{Namespace: u.Namespace, Roles: u.Roles, Grants: u.Grants, Current: auth.Credential{Secret: u.Secret}}
		}
		return all
	}
	old, now := accountsOf(before), accountsOf(after)
	either := maps.Clone(old)
	maps.Copy(either, now)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if action, changed := actionOf(name, old[name], now[name]); changed {
			d.logger.Info("a user of the settings has changed", "action", action.Verb, "name", name, "detail", action.Detail)
		}
	}
}

// join needs mu. A user of the settings goes before a stored one, so the settings can always let an operator in.
func (d *Directory) join(settings *auth.Users) error {
	next, hidden, soonest := &auth.Users{}, map[string]bool{}, MaxOverlap
	for _, u := range settings.List() {
		if err := next.Add(*u); err != nil {
			return err
		}
	}
	if d.closed || len(d.stored) > 0 {
		next.KeepClosed()
	}
	for _, name := range slices.Sorted(maps.Keys(d.stored)) {
		account := d.stored[name]
		u := account.User(name)
		err := next.Add(*u)
		if err != nil && u.Previous.Secret != "" {
			// It may have been given a new secret because the settings have its old one.
			u.Previous = auth.Credential{}
			err = next.Add(*u)
		}
		if err != nil {
			if hidden[name] = true; !d.hidden[name] {
				d.logger.Warn("a stored user cannot log in while the settings have one with the same name or secret", "error", err)
			}
		} else if u.Previous.Secret != "" {
			soonest = min(soonest, time.Until(u.Previous.Until))
		}
	}
	if err := d.set.Replace(next); err != nil {
		return err
	}
	d.settings, d.hidden = settings, hidden
	d.overlapEnd.Reset(soonest)
	return nil
}

func (d *Directory) fromSettings() *auth.Users {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.settings
}

// Patterns returns a stored user's Account.Patterns. A nil Directory has none.
func (d *Directory) Patterns(name string) [3]string {
	if d == nil {
		return [3]string{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hidden[name] {
		return [3]string{}
	}
	return d.stored[name].Patterns
}
