package delivery

// Turn reports whether the subscription has a single active consumer, and if so whether that is another.
func (c *Consumer) Turn() (singleActive, waiting bool) {
	commits, s := c.dispatcher.commits, c.subscription
	commits.Lock()
	defer commits.Unlock()
	active := s.active
	if active == nil && len(s.consumers) > 0 {
		active = s.consumers[0]
	}
	return s.SingleActive, s.SingleActive && active != c
}
