package catalog

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"waybill/internal/broker/errs"
	"waybill/internal/event"
)

// Limits on a namespace's topics and subscriptions.
const (
	MaxNameBytes     = 255
	MaxTopics        = 100_000
	MaxSubscriptions = 100_000
	MaxPartitions    = 1024
	MaxBindings      = 20_000
	// MaxSettingsBytes bounds one topic's or subscription's settings and bindings, as stored.
	MaxSettingsBytes = 4 << 20
	MaxLease         = 24 * time.Hour
)

// ValidateName checks the name of a namespace, topic or subscription, which kind says.
func ValidateName(kind, name string) error {
	switch {
	case name == "":
		return errs.Invalid("a %s needs a name", kind)
	case len(name) > MaxNameBytes:
		return errs.Invalid("a %s's name has %d bytes, and the limit is %d", kind, len(name), MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errs.Invalid("the %s name %q is not UTF-8 or has a control character", kind, name)
	}
	return nil
}

func (r Retention) validate(field string) error {
	if (r.Age < 0 && r.Age != Forever) || r.Bytes < 0 || r.DedupWindow < 0 {
		return errs.Invalid("%s cannot be negative", field)
	}
	return nil
}

func validateField(field string, f event.Field) error {
	name, isHeader := strings.CutPrefix(string(f), string(event.FieldHeader))
	if f != "" && f != event.FieldKey && f != event.FieldType && (!isHeader || name == "") {
		return errs.Invalid("%s must be key, type or header:NAME, not %q", field, f)
	}
	return nil
}

// Preflight gives the error that a put of these settings would. It leaves out the bindings, whose
// topics may be made between a dry run and the put.
func (t Topic) Preflight(was Topic, existed bool) error {
	switch {
	case !t.Routing.Known():
		return errs.Invalid("routing must be topic, direct, fanout, headers or hash, not %q", t.Routing)
	case t.Partitions < 1 || t.Partitions > MaxPartitions:
		return errs.Invalid("partitions must be from 1 to %d, not %d", MaxPartitions, t.Partitions)
	case t.LocalRetention != nil && *t.LocalRetention < 0 && *t.LocalRetention != Forever:
		return errs.Invalid("local_retention cannot be negative")
	case existed && t.Routing != was.Routing:
		return errs.Conflict("topic %q routes by %s, which cannot change", t.Name, was.Routing)
	case existed && t.Partitions < was.Partitions:
		return errs.Conflict("topic %q has %d partitions, which can only grow", t.Name, was.Partitions)
	}
	return cmp.Or(t.Retention.validate("retention"), t.Compaction.validate(), validateField("hash_by", t.HashBy), checkNewFilters(was.Bindings, t.Bindings))
}

// Preflight is Topic.Preflight for a subscription, whose settings may all change.
func (s Subscription) Preflight(was Subscription, _ bool) error {
	return cmp.Or(s.validate(), s.Push.CheckTransform(), checkNewFilters(was.Bindings, s.Bindings))
}

// validate leaves out the expressions, which are not to be compiled under the lock.
func (s *Subscription) validate() error {
	retry := s.Retry
	switch {
	case s.Lease < 0 || s.Lease > MaxLease:
		return errs.Invalid("lease must be from 0s to 24h")
	case retry.Initial < 0 || retry.MaxAttempts < 0 || (retry.MaxAge < 0 && retry.MaxAge != Forever):
		return errs.Invalid("retry settings cannot be negative")
	case retry.Max < retry.Initial:
		return errs.Invalid("retry.max (%v) is below retry.initial (%v)", retry.Max, retry.Initial)
	case s.Objective < 0 || s.Delay < 0 || s.TTL < 0 || s.RecordRetention < 0 || s.IdleExpiry < 0:
		return errs.Invalid("objective, delay, ttl, record_retention and idle_expiry cannot be negative")
	case s.Owner != "" && s.Push != nil:
		return errs.ErrExclusive
	case s.Forward != nil && s.Forward.Topic != "" && s.Forward.Subscription != "":
		return errs.Invalid("dead letters go to a topic or to a subscription, not both")
	case s.Forward != nil && s.Forward.Type != nil && len(*s.Forward.Type) > event.MaxLabelBytes:
		return event.TooLarge("bytes in the type for dead letters", len(*s.Forward.Type), event.MaxLabelBytes)
	}
	if l := s.Limit; l != nil && l.Overflow != DropOldest && l.Overflow != RejectNew && l.Overflow != RejectNewAndForward {
		return errs.Invalid("overflow must be %s, %s or %s, not %q", DropOldest, RejectNew, RejectNewAndForward, l.Overflow)
	}
	if s.Push != nil {
		if err := s.Push.validate(); err != nil {
			return err
		}
	}
	return cmp.Or(s.Inbox.validate("the inbox's retention"), validateField("order_by", s.OrderBy), validateField("fair_by", s.FairBy))
}

// encodeSettings refuses text that is not UTF-8, which JSON would store as something else.
func encodeSettings(settings any) ([]byte, error) {
	row, err := json.Marshal(settings)
	switch {
	case err != nil:
		return nil, errs.Invalid("%v", err)
	case len(row) > MaxSettingsBytes:
		return nil, event.TooLarge("bytes of settings", len(row), MaxSettingsBytes)
	case !allUTF8(reflect.ValueOf(settings)):
		return nil, errs.Invalid("names, patterns and other settings must be UTF-8")
	}
	return row, nil
}

func allUTF8(v reflect.Value) bool {
	ok := true
	switch v.Kind() {
	case reflect.String:
		return utf8.ValidString(v.String())
	case reflect.Pointer:
		return v.IsNil() || allUTF8(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			ok = ok && (!v.Type().Field(i).IsExported() || allUTF8(v.Field(i)))
		}
	case reflect.Slice, reflect.Map:
		for k, element := range v.Seq2() {
			ok = ok && allUTF8(k) && allUTF8(element)
		}
	}
	return ok
}
