package lab

import "slices"

// Scenario is a guided run. The tests hold each figure in its text to the engine.
type Scenario struct {
	// Name is for addresses and command lines.
	Name, Title string
	Beats       []Beat
}

// Beat is some moves, and what to say once they are made.
type Beat struct {
	Moves Moves
	Say   string
}

// Through returns the moves of the first count beats.
func (s Scenario) Through(count int) (moves Moves) {
	for _, beat := range s.Beats[:count] {
		moves = append(moves, beat.Moves...)
	}
	return moves
}

// FindScenario looks one up by name.
func FindScenario(name string) (Scenario, bool) {
	i := slices.IndexFunc(Scenarios, func(s Scenario) bool { return s.Name == name })
	if i < 0 {
		return Scenario{}, false
	}
	return Scenarios[i], true
}

func times(count int, move Move, then ...Move) Moves {
	return append(slices.Repeat(Moves{move}, count), then...)
}

const billing = "billing"

// Scenarios is in the order in which they are best read.
var Scenarios = []Scenario{
	{"delete-or-keep", "Delete or keep", []Beat{
		{times(4, Publish), "Four events for two customers go into each lane."},
		{Moves{HandOut}, "Each worker takes one. The queue and Waybill mark it unacked; the log notes nothing yet."},
		{Moves{Step}, "An ack deletes the message from the queue. In the log it only moves billing's offset."},
		{Moves{Step}, "The queue is empty. The log still has all 4, with billing at offset 2 in both partitions. Waybill has them too, and a record of each delivery."},
	}},
	{"replay", "Replay", []Beat{
		{times(4, Publish, Step, Step), "Billing has handled four events, and then finds a bug in how it did."},
		{Moves{Replay(billing)}, "It asks for them again. The group's offsets go back and Waybill's records reopen, but the queue has nothing left."},
		{Moves{Step}, "The log and Waybill deliver A1 and B1 a second time. The queue cannot."},
	}},
	{"late-service", "A late second service", []Beat{
		{times(4, Publish, Step, Step), "Billing has handled four events before anyone thought of analytics."},
		{Moves{AddService}, "Analytics joins. Its queue starts empty; its group and its subscription start at the oldest event."},
		{times(2, Publish), "A3 and B3 are published. They are all that the new queue gets, while the group can read all 6."},
		{times(4, Step), "After 4 rounds the group has read 4, with a lag of 2. The queues made 8 copies; the log and Waybill stored 6 events."},
	}},
	{"competing-workers", "Competing workers", []Beat{
		{times(4, Publish, Slow(billing, 1)), "Worker 1 is slow: it takes three rounds over an event."},
		{Moves{HandOut}, "The queue gives A1 to the slow worker and A2 to the fast one. The log and Waybill give the fast one B1."},
		{Moves{Step}, "So the queue handles A2 first, and customer A's order is broken."},
		{times(5, Step), "The log kept the order by tying A's partition to one worker. Waybill kept it by holding A2 until A1 was acked."},
	}},
	{"third-worker", "A third worker", []Beat{
		{times(6, Publish, AddWorker(billing)), "Six events are waiting, so billing adds a third worker."},
		{Moves{HandOut}, "The queue has work for all three. The log has only two partitions, and Waybill only two keys."},
		{times(2, Step), "In 2 rounds the queue spread 6 messages over 3 workers. The log and Waybill handled 4, with the third worker idle."},
	}},
	{"third-customer", "A third customer", []Beat{
		{times(4, Publish, PublishC, PublishC, AddWorker(billing)), "Six events and three workers again, but for three customers. In the log, C shares partition 0 with A."},
		{Moves{HandOut}, "Now Waybill has work for all three. The log is still limited by its two partitions."},
		{times(2, Step), "In 2 rounds the queue and Waybill handled all 6, and the log 4. Waybill never had two of one customer in flight."},
	}},
	{"retention", "Retention", []Beat{
		{times(8, Publish, Step), "Of 8 events, billing's group has read A1 and B1."},
		{Moves{Expire}, "The 4 oldest expire. The group misses A2 and B2. The queue still has its 6 unread, and Waybill keeps what its records need."},
		{times(3, Step), "The group went on from A3 and B3, and never saw the two. The queue and Waybill delivered all 8."},
	}},
	{"crash", "A crash before the ack", []Beat{
		{times(4, Publish, HandOut, Crash(billing, 1)), "Worker 1 holds A1 in each lane, and is about to crash."},
		{Moves{Step}, "It handled A1, and died before it could say so. No broker can tell that the work was done."},
		{times(3, Step), "Every lane delivered A1 twice, so handlers must be idempotent. Waybill sends both attempts with the same idempotency key."},
	}},
	{"poison", "A poison message", []Beat{
		{times(4, Publish, PublishC, PublishC, Fail("A1")), "Billing cannot handle A1, however often it tries. In the log, C shares partition 0 with A."},
		{times(6, Step, HandOut), "A1 loops on the queue, and A2 overtakes it. In the log it blocks a whole partition, C included. Waybill holds only key A."},
		{append(Moves{Fail("A1")}, times(4, Step)...), "The bug is fixed and the dead letter redriven. Every lane drains, but only the log and Waybill kept A in order."},
	}},
}
