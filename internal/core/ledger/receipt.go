package ledger

// AwaitsAck reports whether an ack of the attempt with that number would be the one that settles the
// record. That outlasts the lease, as it does in Report.
func (r *Record) AwaitsAck(attempt uint32) bool {
	return attempt != 0 && attempt == r.Attempt && !r.is(voided) && !r.Settled()
}
