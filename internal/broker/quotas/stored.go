package quotas

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/core/quota"
)

// A namespace that has limits has one document of this kind.
const documentKind = "quota"

// Load reads a namespace's limits.
func Load(ctx context.Context, from documents.Stored) (limits quota.Amounts, _ error) {
	docs, err := from.List(ctx, documents.Query{Kind: documentKind})
	if err != nil || len(docs) == 0 {
		return nil, err
	}
	if err := json.Unmarshal(docs[0].Value, &limits); err != nil {
		return nil, errs.Damaged("the quota: %v", err)
	}
	return limits, nil
}

// Document is the stored form of limits.
func Document(limits quota.Amounts) (doc documents.Document, err error) {
	if doc.Kind = documentKind; len(limits) > 0 {
		doc.Value, err = json.Marshal(limits)
	}
	return doc, err
}

// Validate checks a change to limits.
func Validate(change quota.Amounts) error {
	for kind, limit := range change {
		if !slices.Contains(quota.Kinds, kind) {
			return errs.Invalid("there is no quota %q", kind)
		}
		if limit < 0 {
			return errs.Invalid("quota.%s cannot be negative", kind)
		}
	}
	return nil
}

// Edit returns limits with a change made, in which zero removes one, and names those that differ.
func Edit(limits, change quota.Amounts) (edited quota.Amounts, changed []quota.Kind) {
	edited = quota.Amounts{}
	maps.Copy(edited, limits)
	for _, kind := range quota.Kinds {
		if limit, given := change[kind]; given && limit != limits[kind] {
			edited[kind], changed = limit, append(changed, kind)
		}
	}
	maps.DeleteFunc(edited, func(_ quota.Kind, limit int64) bool { return limit == 0 })
	return edited, changed
}
