package dashboard

import (
	"cmp"
	"net/url"
	"slices"

	"waybill/internal/admin"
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

// trouble orders subscriptions of one level. It is zero for the healthy, which then keep their
// places by name and do not swap at each update.
func (s standing) trouble() (objectiveUsed float64, stuck int64) {
	if s.Health.Level == admin.OK {
		return 0, 0
	}
	if s.Stats.Objective > 0 {
		objectiveUsed = s.Stats.OldestPendingAge.Seconds() / s.Stats.Objective.Seconds()
	}
	return objectiveUsed, s.Stats.Pending + s.Stats.DeadLettered
}

func worstFirst(ns *namespace) ([]standing, error) {
	subscriptions, err := ns.Subscriptions.List()
	if err != nil {
		return nil, err
	}
	stats, err := ns.Subscriptions.AllStats()
	if err != nil {
		return nil, err
	}
	settings := make(map[string]*catalog.Subscription, len(subscriptions))
	for i := range subscriptions {
		settings[subscriptions[i].Name] = &subscriptions[i]
	}
	ranked := make([]standing, 0, len(stats))
	for i := range stats {
		// One that was made between the two reads waits for the next update.
		if s := settings[stats[i].Subscription]; s != nil {
			ranked = append(ranked, standing{s, &stats[i], admin.HealthOf(s, &stats[i])})
		}
	}
	slices.SortFunc(ranked, func(a, b standing) int {
		aUsed, aStuck := a.trouble()
		bUsed, bStuck := b.trouble()
		return cmp.Or(cmp.Compare(b.Health.Level, a.Health.Level), cmp.Compare(bUsed, aUsed),
			cmp.Compare(bStuck, aStuck), cmp.Compare(a.Name(), b.Name()))
	})
	return ranked, nil
}
