package admin

import (
	"net/url"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/broker"
	"waybill/internal/broker/delivery"
)

// A shorter path, or part of one, is a common word, and hiding it would garble every reply.
const minPathBytes, minSegmentBytes = 4, 8

// HidePushPath takes the path of the push URL out of the replies in a record. For many endpoints
// the path is the secret, and many quote it in their errors. The sender has already hidden the query.
func HidePushPath(ns *broker.Namespace, r delivery.Record) delivery.Record {
	if LastFailure(&r) == nil {
		return r
	}
	settings, err := ns.Subscriptions.Settings(r.Subscription)
	if err == nil && settings.Push == nil {
		return r
	}
	// A subscription that has just been deleted no longer says what to hide.
	hide := func(string) string { return client.Hidden }
	if err == nil {
		hide = pathHider(settings.Push.URL).Replace
	}
	r.Attempts = slices.Clone(r.Attempts)
	for i := range r.Attempts {
		r.Attempts[i].Excerpt = hide(r.Attempts[i].Excerpt)
	}
	return r
}

func pathHider(address string) *strings.Replacer {
	var pairs []string
	if u, err := url.Parse(address); err == nil && len(u.Path) >= minPathBytes {
		pairs = []string{u.Path, client.Hidden, u.EscapedPath(), client.Hidden}
		// These are found also where a reply has escaped the slashes.
		for segment := range strings.SplitSeq(u.Path+u.EscapedPath(), "/") {
			if len(segment) >= minSegmentBytes {
				pairs = append(pairs, segment, client.Hidden)
			}
		}
	}
	return strings.NewReplacer(pairs...)
}
