// Package erasure removes a key's events from a namespace, and from the files that it is stored in.
// A request is stored as a job, which the namespace's owner works off, also after a crash.
package erasure

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/base/wait"
	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

const maxTopics = 1000

// Begin counts a key's events in some topics, or in all if none is named. Unless it is a dry run, it
// then stores and records the erasure, which goes on in the background.
func Begin(ctx context.Context, o admin.Operator, key []byte, topics []string, terms admin.Terms) (none client.Erasure, err error) {
	ns := o.Namespace
	if err := check(ns, key, topics); err != nil {
		return none, err
	}
	j := &Job{Erasure: log.Erasure{Key: key, Topics: slices.Compact(slices.Sorted(slices.Values(topics)))}}
	if j.Before, err = ns.Logs.Mark(); err != nil {
		return none, err
	}
	if j.Count, err = ns.Logs.CountErasure(ctx, &j.Erasure); err != nil {
		return none, err
	}
	if err := admin.CheckCount(j.Count, terms.Expect); err != nil {
		return none, err
	} else if terms.DryRun {
		return client.Erasure{Count: j.Count, Topics: j.Topics, DryRun: true}, nil
	}

	ctx = context.WithoutCancel(ctx)
	if j.Digest, err = digestOf(ctx, ns, key); err != nil {
		return none, err
	}
	j.ID, j.StartedAt, j.Step = strings.ToLower(rand.Text()), now(ns), firstStep
	// A commit whose outcome is unknown may have stored the job too.
	defer wait.Wake(boardOf(ns).wake)
	if err := j.save(ctx, ns); err != nil {
		return none, err
	}
	detail := audit.ErasedKey(j.Digest)
	if len(j.Topics) > 0 {
		detail += ", in " + strings.Join(j.Topics, ", ")
	}
	action := audit.On(audit.Erase, "erasure", j.ID)
	action.Detail, action.Count = detail, j.Count
	o.Record(ctx, action)
	return j.shown(), nil
}

func check(ns *broker.Namespace, key []byte, topics []string) error {
	switch {
	case len(key) == 0:
		return errs.Invalid("give the key to erase")
	case len(key) > event.MaxKeyBytes:
		return event.TooLarge("key bytes", len(key), event.MaxKeyBytes)
	case len(topics) > maxTopics:
		return event.TooLarge("topics", len(topics), maxTopics)
	}
	for _, name := range topics {
		if _, err := ns.Topics.Settings(name); err != nil {
			return err
		}
	}
	return nil
}

func now(ns *broker.Namespace) time.Time { return ns.Now().UTC().Truncate(time.Millisecond) }

// digestOf is the same for each erasure of a key in a namespace. Without the namespace's secret, which
// no door shows, whoever reads the action log could try guesses against it.
func digestOf(ctx context.Context, ns *broker.Namespace, key []byte) (string, error) {
	b := boardOf(ns)
	b.makingSecret.Lock()
	defer b.makingSecret.Unlock()
	secret, err := ns.Documents.Get(ctx, documentKind, secretName)
	if err == nil && secret == nil {
		secret = []byte(rand.Text())
		err = ns.Documents.Put(ctx, documents.Document{Kind: documentKind, Name: secretName, Value: slices.Clone(secret)})
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write(key)
	return hex.EncodeToString(mac.Sum(nil)[:16]), err
}

// Get says how far an erasure is.
func Get(ctx context.Context, ns *broker.Namespace, id string) (client.Erasure, error) {
	// In this order, one that ends meanwhile is still found.
	for _, prefix := range []string{runningPrefix, donePrefix} {
		value, err := ns.Documents.Get(ctx, documentKind, prefix+id)
		if err != nil {
			return client.Erasure{}, err
		} else if value == nil {
			continue
		}
		j, err := decodeJob(prefix+id, value)
		if err != nil {
			return client.Erasure{}, err
		}
		shown := j.shown()
		if problem, ok := boardOf(ns).problems.Load(id); ok && shown.State == client.ErasureRunning {
			shown.Problem = problem.(string)
		}
		if shown.State == client.ErasureDone {
			shown.Unreached = boardOf(ns).origins.Load().Unreached(j.DoneAt)
		}
		return shown, nil
	}
	return client.Erasure{}, errs.NotFound("erasure", id)
}
