package broker

import (
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/broker/transactions"
	"waybill/internal/core/txn"
	"waybill/internal/event"
)

// checkTransactional holds a publication to its batch, since readers of the log go by the batch alone.
func checkTransactional(pub *Publication) error {
	batch := event.KafkaBatch(pub.Kafka)
	if pub.Transaction == nil && (batch == nil || !batch.Transactional()) {
		return nil
	}
	if pub.Transaction != nil && batch != nil && batch.Transactional() && !batch.Control() {
		if id, epoch, _ := batch.Producer(); pub.Transaction.Producer == (txn.Producer{ID: id, Epoch: epoch}) {
			return nil
		}
	}
	return errs.Invalid("a transaction takes its producer's transactional batches, and nothing else does")
}

// checkWriter says whether a producer may write to the partition as it asks to: in its transaction, or outside any.
func (e *engine) checkWriter(p *log.Partition, pub *Publication) error {
	if pub.Transaction != nil {
		return e.transactions.CheckWrite(*pub.Transaction, p)
	}
	if pub.Producer != nil {
		if _, open := p.OpenTransaction(pub.Producer.ID); open {
			return txn.ErrState
		}
	}
	return nil
}

// placeUncommitted is placeBatch for a batch of a transaction.
func (e *engine) placeUncommitted(p *log.Partition, pub *Publication, routes *routes, placements []Placement) {
	again, total := *routes, 0
	number := e.transactions.Write(*pub.Transaction, p)
	for i := range pub.Events {
		ev, reached := &pub.Events[i], routes.next()
		p.Identify(ev, i)
		placements[i] = Placement{ID: ev.ID, Routed: len(reached) > 0}
		total += e.addUncommitted(ev, reached, number)
	}
	p.Append(pub.Events, pub.Kafka, total)
	for i := range pub.Events {
		e.collectUncommitted(&pub.Events[i], again.next(), *pub.Transaction)
	}
}

func (e *engine) addUncommitted(ev *event.Event, reached []catalog.Target, transaction uint64) (records int) {
	for _, to := range reached {
		if to.Subscription != nil {
			e.delivery.AddUncommitted(to.Subscription, ev, transaction)
			records++
		}
	}
	return records
}

// collectUncommitted is collect for an event of a transaction. Each copy is written as the producer
// would have written it there, so it is hidden, and then committed or aborted, with its original.
func (e *engine) collectUncommitted(ev *event.Event, reached []catalog.Target, from transactions.Caller) {
	for _, to := range reached {
		if t := to.Topic; t != nil {
			p, copied := e.log.Topic(t).PartitionFor(ev.Key), []event.Event{*ev}
			number := e.transactions.Write(from, p)
			p.Identify(&copied[0], 0)
			records := e.addUncommitted(&copied[0], e.route(nil, t, ev), number)
			p.Append(copied, event.TransactionalBatch(&copied[0], from.ID, from.Epoch), records)
		}
	}
}
