package event

import "encoding/binary"

// The bits of a record batch's attributes that KafkaBatch.Transactional and Control read.
const (
	kafkaTransactional = 1 << 4
	kafkaControl       = 1 << 5
)

// Transactional reports whether the batch is a transaction's: its events, or its marker.
func (b *Batch) Transactional() bool { return b.Kafka != nil && KafkaBatch(b.Kafka).Transactional() }

// Marker reports whether the batch only says how a transaction ended. It takes an offset, and is no event.
func (b *Batch) Marker() bool { return b.Kafka != nil && KafkaBatch(b.Kafka).Control() }

// ProducerID is for a batch that is Transactional.
func (b *Batch) ProducerID() int64 {
	id, _, _ := KafkaBatch(b.Kafka).Producer()
	return id
}

// TransactionalBatch encodes one event, whose ID and Time are set, as part of a producer's transaction.
func TransactionalBatch(e *Event, producerID int64, epoch int16) KafkaBatch {
	return transactionalBatch(e, producerID, epoch, kafkaTransactional)
}

// MarkerRecord is the one record of the batch that commits or aborts a transaction. Its key is a
// version and the outcome, and its value a version and the coordinator's epoch.
func MarkerRecord(commit bool) Event {
	e := Event{Key: make([]byte, 4), Body: make([]byte, 6), Origin: Kafka}
	if commit {
		e.Key[3] = 1
	}
	return e
}

// MarksAbort reports whether a Marker ends an aborted transaction.
func (b *Batch) MarksAbort() (aborts bool, _ error) {
	err := b.Skim(func(e Brief) { aborts = string(e.Key) == string(MarkerRecord(false).Key) })
	return aborts, err
}

// MarkerBatch is TransactionalBatch for a MarkerRecord.
func MarkerBatch(record *Event, producerID int64, epoch int16) KafkaBatch {
	return transactionalBatch(record, producerID, epoch, kafkaTransactional|kafkaControl)
}

func transactionalBatch(e *Event, producerID int64, epoch int16, attributes byte) KafkaBatch {
	b := KafkaBatch(AppendKafka(nil, []*Event{e}, 0))
	b[kafkaAttributesAt+1] |= attributes
	binary.BigEndian.PutUint64(b[kafkaProducerIDAt:], uint64(producerID))
	binary.BigEndian.PutUint16(b[kafkaProducerEpochAt:], uint16(epoch))
	b.setChecksum()
	return b
}
