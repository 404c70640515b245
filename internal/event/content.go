package event

// AppendContent appends all of the event but its ID and Time, in a form that differs if any of it does.
// It is the stored encoding, so a digest of it stays good from one release to the next.
func (e *Event) AppendContent(b []byte) []byte { return e.encode(b) }
