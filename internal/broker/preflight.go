package broker

// Preflight gives the error that a put of these settings would, for a dry run. It leaves out the
// bindings, whose topics may be made between the dry run and the put.
func (t Topic) Preflight(was Topic, existed bool) error {
	if !existed {
		return t.validate(nil)
	}
	return t.validate(&was)
}

// Preflight is Topic.Preflight for a subscription, whose settings may all change.
func (s Subscription) Preflight(Subscription, bool) error { return s.validate() }
