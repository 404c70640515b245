package dashboard

import (
	"cmp"
	"context"
	"net/url"

	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/delivery"
)

// standing is how one subscription is doing.
type standing struct {
	Settings *catalog.Subscription
	Stats    *delivery.Stats
	Health   admin.Health
}

func (s standing) Name() string { return s.Settings.Name }
func (s standing) Late() bool   { return admin.Late(s.Stats) }

// Unordered warns of events that lacked the field that it orders by.
func (s standing) Unordered() []string { return admin.UnkeyedWarnings(s.Settings, s.Stats) }

// Destination names the host of a push and no more, since paths and queries often hold tokens.
func (s standing) Destination() string {
	if s.Settings.Push == nil {
		return "pulled by workers"
	}
	if bridge := s.Settings.Push.Bridge(); bridge != nil {
		return "pushed to " + bridge.String()
	}
	if u, err := url.Parse(s.Settings.Push.URL); err == nil && u.Host != "" {
		return "pushed to " + u.Host
	}
	return "pushed"
}

// ObjectiveUsed is the oldest pending age as a share of the objective.
func (s standing) ObjectiveUsed() string {
	return percent(s.Stats.OldestPendingAge.Seconds(), s.Stats.Objective.Seconds())
}

// worstFirst is admin's list, with the bindings. It takes no context, because the history calls it too and it bounds its own time.
func worstFirst(ns *namespace) ([]standing, error) {
	subscriptions, err := ns.Subscriptions.List()
	if err != nil {
		return nil, err
	}
	all, err := admin.WorstFirst(context.Background(), ns.whole)
	if err != nil {
		return nil, err
	}
	if ns.viewer != nil {
		all = admin.StandingsFor(ns.viewer, all)
	}
	settings := make(map[string]*catalog.Subscription, len(subscriptions))
	for i := range subscriptions {
		settings[subscriptions[i].Name] = &subscriptions[i]
	}
	return lists.Map(all, func(s admin.Standing) standing {
		return standing{cmp.Or(settings[s.Settings.Name], &s.Settings), &s.Stats, s.Health}
	}), nil
}
