package dashboard

import (
	"time"

	"waybill/internal/admin"
	"waybill/internal/broker/delivery"
	"waybill/internal/broker/errs"
	"waybill/internal/core/ledger"
)

// selection is a filter on one subscription's records, as links and forms carry it.
type selection struct{ Subscription, State, Class, Key, Event, From, To, Type, Version string }

func (v *Visit) selection() selection {
	return selection{
		v.Param("name"), v.Param("state"), v.Param("class"), typedKey(parseKey(v.Param("key"))), v.Param("event"),
		v.field("from"), v.field("to"), v.field("type"), v.field("version"),
	}
}

// Link is the address of a page about this selection.
func (s selection) Link(page string, namesAndValues ...string) string {
	return link(page, append(namesAndValues, "name", s.Subscription, "state", s.State, "class", s.Class, "key", s.Key, "event", s.Event,
		"from", s.From, "to", s.To, "type", s.Type, "version", s.Version)...)
}

// fixed turns "2h ago" into the time that it means now, so that what is counted is what is acted on.
func (s selection) fixed(now time.Time) selection {
	for _, typed := range []*string{&s.From, &s.To} {
		if at, err := admin.ParseTypedPoint(*typed, now); err == nil {
			*typed = admin.FormatPoint(at)
		}
	}
	return s
}

var errNoStart = errs.Invalid("from: give earliest, a time or how long ago")

// period gives the zero time for an end that is open.
func (s selection) period(now time.Time) (from, to time.Time, err error) {
	if s.From != "" {
		if from, err = admin.ParseTypedPoint(s.From, now); err != nil {
			return from, to, errs.Invalid("from: %s", withoutKind(err))
		} else if from.IsZero() {
			return from, to, errs.Invalid("from: nothing comes after latest; give earliest, a time or how long ago")
		}
	}
	if s.To != "" {
		if to, err = admin.ParseTypedPoint(s.To, now); err != nil {
			return from, to, errs.Invalid("to: %s", withoutKind(err))
		}
	}
	return from, to, nil
}

func (s selection) filter(now time.Time) (f delivery.Filter, err error) {
	f.Key, f.Type, f.Version = parseKey(s.Key), s.Type, s.Version
	if f.From, f.To, err = s.period(now); err != nil {
		return f, err
	}
	if s.State != "" {
		state, err := ledger.ParseState(s.State)
		if err != nil {
			return f, err
		}
		f.States = []ledger.State{state}
	}
	if s.Event != "" {
		id, err := parseEventID(s.Event)
		if err != nil {
			return f, err
		}
		f.Event = &id
	}
	f.Class, err = ledger.ParseClass(s.Class)
	return f, err
}
