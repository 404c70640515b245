package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"waybill/internal/broker"
	"waybill/internal/broker/documents"
)

// Erase removes a key's events.
const Erase Verb = "erase"

// ForgetKey takes a key out of the actions that name it, and puts its digest in its place.
func ForgetKey(ctx context.Context, ns *broker.Namespace, key []byte, digest string) error {
	var changed []documents.Document
	quoted := fmt.Sprintf("%q", key)
	err := walk(ctx, ns, "", func(name string, a Action) bool {
		if detail := withoutKey(a.Detail, quoted, ErasedKey(digest)); detail != a.Detail {
			a.Detail = detail
			value, _ := json.Marshal(a) // It has just been decoded.
			changed = append(changed, documents.Document{Kind: documentKind, Name: name, Value: value})
		}
		return true
	})
	for slice := range slices.Chunk(changed, actionsPerRead) {
		if err == nil {
			err = ns.Documents.Put(ctx, slice...)
		}
	}
	return err
}

// ErasedKey is how a Detail speaks of a key that it must not name.
func ErasedKey(digest string) string { return "key with digest " + digest }

// withoutKey also finds the start of a key in a detail that was cut.
func withoutKey(detail, quoted, instead string) string {
	const label = "key "
	detail = strings.ReplaceAll(detail, label+quoted, instead)
	whole, wasCut := strings.CutSuffix(detail, "…")
	for i := 0; wasCut && i < len(whole); i++ {
		if rest := whole[i:]; len(rest) > len(label)+1 && strings.HasPrefix(label+quoted, rest) {
			return whole[:i] + instead
		}
	}
	return detail
}
