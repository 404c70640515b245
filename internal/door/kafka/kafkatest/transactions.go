package kafkatest

import "github.com/twmb/franz-go/pkg/kmsg"

// InTransaction is From for a batch of a transaction.
func InTransaction(producerID int64, epoch int16, firstSequence int32) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		From(producerID, epoch, firstSequence)(b)
		b.Attributes |= 1 << 4
	}
}

// Transactor builds the requests of a transactional producer. A copy stands for a zombie.
type Transactor struct {
	Conn  *Conn
	Name  string
	ID    int64
	Epoch int16
	// KIP890 has it use the versions of the newer flow.
	KIP890 bool
}

func (t *Transactor) version(older, newer int16) int16 {
	if t.KIP890 {
		return newer
	}
	return older
}

// Init starts the producer afresh, and names the error.
func (t *Transactor) Init(timeoutMillis int32) string { return t.init(timeoutMillis, -1, -1) }

// Recover is Init for a producer that says who it was.
func (t *Transactor) Recover(timeoutMillis int32) string { return t.init(timeoutMillis, t.ID, t.Epoch) }

func (t *Transactor) init(timeoutMillis int32, id int64, epoch int16) string {
	t.Conn.t.Helper()
	resp := Do[*kmsg.InitProducerIDResponse](t.Conn, &kmsg.InitProducerIDRequest{
		Version: 4, TransactionalID: &t.Name, TransactionTimeoutMillis: timeoutMillis, ProducerID: id, ProducerEpoch: epoch,
	})
	if resp.ErrorCode == 0 {
		t.ID, t.Epoch = resp.ProducerID, resp.ProducerEpoch
	}
	return Code(resp.ErrorCode)
}

// Add adds partitions, and names the error of each.
func (t *Transactor) Add(topic string, partitions ...int32) map[int32]string {
	t.Conn.t.Helper()
	codes := map[int32]string{}
	for _, p := range Do[*kmsg.AddPartitionsToTxnResponse](t.Conn, &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: t.Name, ProducerID: t.ID, ProducerEpoch: t.Epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}},
	}).Topics[0].Partitions {
		codes[p.Partition] = Code(p.ErrorCode)
	}
	return codes
}

// Produce is the request for one batch.
func (t *Transactor) Produce(topic string, partition, firstSequence int32, values ...string) *kmsg.ProduceRequest {
	req := Produce(topic, partition, Batch(InTransaction(t.ID, t.Epoch, firstSequence), values...))
	req.Version, req.TransactionID = t.version(9, 12), &t.Name
	return req
}

// Write sends one batch, and names the error.
func (t *Transactor) Write(topic string, partition, firstSequence int32, values ...string) string {
	t.Conn.t.Helper()
	return Code(t.Conn.Produced(t.Produce(topic, partition, firstSequence, values...)).ErrorCode)
}

// AddGroup names the error of adding a group.
func (t *Transactor) AddGroup(group string) string {
	t.Conn.t.Helper()
	return Code(Do[*kmsg.AddOffsetsToTxnResponse](t.Conn, &kmsg.AddOffsetsToTxnRequest{
		Version: 3, TransactionalID: t.Name, ProducerID: t.ID, ProducerEpoch: t.Epoch, Group: group,
	}).ErrorCode)
}

// Offset is the request for one position, from outside the group until its member is set.
func (t *Transactor) Offset(group, topic string, partition int32, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: t.version(3, 5), TransactionalID: t.Name, ProducerID: t.ID, ProducerEpoch: t.Epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: new("note")}}},
		},
	}
}

// Send sends a request made by Offset, and names the error.
func (t *Transactor) Send(req *kmsg.TxnOffsetCommitRequest) string {
	t.Conn.t.Helper()
	return Code(Do[*kmsg.TxnOffsetCommitResponse](t.Conn, req).Topics[0].Partitions[0].ErrorCode)
}

// End commits or aborts, and names the error.
func (t *Transactor) End(commit bool) string {
	t.Conn.t.Helper()
	resp := Do[*kmsg.EndTxnResponse](t.Conn, &kmsg.EndTxnRequest{
		Version: t.version(3, 5), TransactionalID: t.Name, ProducerID: t.ID, ProducerEpoch: t.Epoch, Commit: commit,
	})
	if resp.ErrorCode == 0 && t.KIP890 {
		t.ID, t.Epoch = resp.ProducerID, resp.ProducerEpoch
	}
	return Code(resp.ErrorCode)
}

// FetchCommitted is Fetch for a reader of what is committed.
func FetchCommitted(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	req := Fetch(topic, partition, offset)
	req.IsolationLevel = 1
	return req
}

// FetchOffset returns a group's position in one partition.
func (c *Conn) FetchOffset(group, topic string, partition int32, requireStable bool) kmsg.OffsetFetchResponseTopicPartition {
	c.t.Helper()
	return Do[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
		Version: 7, Group: group, RequireStable: requireStable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
	}).Topics[0].Partitions[0]
}
