package delivery

import "waybill/internal/broker/catalog"

// screenWalked runs, outside the lock, the filters that stand between a slice of a walk and its subscription.
func (d *Dispatcher) screenWalked(s *subscription, c *cursor, events []walkedEvent) (*catalog.Screening, error) {
	screening := &catalog.Screening{For: s.SubscriptionEntry}
	err := d.commits.Locked(func() error {
		var reached []catalog.Target
		for i := 0; i < len(events) && d.catalog.HasFilters(); i++ {
			if ev := &events[i]; c.choice.takes(ev.Event) {
				reached = d.catalog.Route(reached[:0], ev.source.partition.Topic.TopicEntry, ev.Event, screening)
			}
		}
		return nil
	})
	screening.Run()
	return screening, err
}
