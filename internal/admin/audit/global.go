package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/global"
)

// KeptGlobal is about how many actions on the server's global documents are remembered.
const KeptGlobal = 5000

// RecordGlobal adds an action to the change that carries it out, so neither is stored without the other.
// The namespace is the one that it concerns, which need not exist.
func RecordGlobal(c *global.Change, namespace string, a Action) error {
	a.At = time.Now().UTC().Truncate(time.Millisecond)
	a.Detail = shortened(a.Detail)
	if c.Count(documentKind) >= KeptGlobal {
		trimGlobal(c)
	}
	return c.PutJSON(documentKind, nameAt(a.At)+" "+namespace, a)
}

// trimGlobal takes from the namespace that has the most, so that one tenant cannot push out another's.
func trimGlobal(c *global.Change) {
	byNamespace, most := map[string][]string{}, ""
	for _, name := range c.Names(documentKind) {
		_, namespace, _ := strings.Cut(name, " ")
		if byNamespace[namespace] = append(byNamespace[namespace], name); len(byNamespace[namespace]) > len(byNamespace[most]) {
			most = namespace
		}
	}
	oldest := byNamespace[most]
	for _, name := range oldest[:1+len(oldest)/50] {
		c.Put(documentKind, name, nil)
	}
}

// Global selects, for a Query, the global actions that concern some namespaces.
func Global(v global.View, concerns func(namespace string) bool) (newestFirst []documents.Document) {
	for _, name := range slices.Backward(v.Names(documentKind)) {
		if _, namespace, _ := strings.Cut(name, " "); concerns(namespace) {
			newestFirst = append(newestFirst, documents.Document{Kind: documentKind, Name: name, Value: v.Get(documentKind, name)})
		}
	}
	return newestFirst
}

// walkWithGlobal is walk with the query's global actions in their places.
func walkWithGlobal(ctx context.Context, ns *broker.Namespace, q Query, visit func(name string, a Action) bool) error {
	var damage error
	left, more := q.Global, true
	visitNewerThan := func(name string) {
		for ; more && len(left) > 0 && left[0].Name > name; left = left[1:] {
			var a Action
			if err := json.Unmarshal(left[0].Value, &a); err != nil {
				damage, more = fmt.Errorf("%w: action %s: %w", errs.ErrDamaged, left[0].Name, err), false
			} else if q.Cursor == "" || left[0].Name < q.Cursor {
				more = visit(left[0].Name, a)
			}
		}
	}
	err := walk(ctx, ns, q.Cursor, func(name string, a Action) bool {
		visitNewerThan(name)
		more = more && visit(name, a)
		return more
	})
	if err != nil {
		return err
	}
	visitNewerThan("")
	return damage
}
