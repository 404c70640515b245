package sqs_test

import (
	"testing"

	door "waybill/internal/door/sqs"
	"waybill/internal/door/sqs/sqstest"
	"waybill/internal/event"
)

func TestOnlyATombstoneHasItsAttribute(t *testing.T) {
	f := start(t, door.Config{})
	q := f.Standard()
	f.bind(q.Name())
	f.publish(event.Event{})
	f.Equal("a tombstone's", q.Take("")[0].MessageAttributes["waybill-tombstone"], sqstest.Text("String", "true"))
	f.publish(event.Event{Body: []byte{}, Headers: []event.Header{{Name: "waybill-tombstone", Value: []byte("true")}}})
	_, marked := q.Take("")[0].MessageAttributes["waybill-tombstone"]
	f.Equal("an empty body is marked", marked, false)
}
