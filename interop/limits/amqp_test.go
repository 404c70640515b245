//go:build linux

package limits

import (
	"cmp"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// onChannel returns the reason why the server closed the channel or its connection, if it did.
func (s *site) onChannel(use func(*amqp.Channel) error) error {
	conn, err := amqp.Dial("amqp://" + s.AMQP)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	closes := channel.NotifyClose(make(chan *amqp.Error, 1))
	if err = cmp.Or(use(channel), channel.Close()); err != nil {
		if reason := <-closes; reason != nil {
			return reason
		}
	}
	return err
}

// amqpPublish sends messages to the topic "t" in one transaction.
func (s *site) amqpPublish(headers amqp.Table, bodies ...string) error {
	return s.onChannel(func(channel *amqp.Channel) error {
		err := channel.Tx()
		for i := 0; i < len(bodies) && err == nil; i++ {
			err = channel.Publish("t", "", false, false, amqp.Publishing{Headers: headers, Body: []byte(bodies[i])})
		}
		return cmp.Or(err, channel.TxCommit())
	})
}

func TestAMQP(t *testing.T) {
	tryLimits(t, []limit{
		{name: "body", at: 16 * MiB, far: 64 * MiB, says: "(406)", stores: true, try: func(s *site, n int) error { return s.amqpPublish(nil, text(n)) }},
		{name: "properties", at: 127 * KiB, past: 128 * KiB, far: 16 * MiB, says: "(501)", stores: true, try: func(s *site, n int) error {
			return s.amqpPublish(amqp.Table{"h": text(n)}, "m")
		}},
		{name: "nesting", at: 64, far: 2000, says: "(501)", stores: true, try: func(s *site, n int) error {
			table := amqp.Table{}
			for range n - 1 {
				table = amqp.Table{"a": table}
			}
			return s.amqpPublish(table, "m")
		}},
		{name: "headers", at: 4096, far: 16_000, says: "(406)", stores: true, try: func(s *site, n int) error {
			table := amqp.Table{}
			for i := range n {
				table[strconv.Itoa(i)] = nil
			}
			return s.amqpPublish(table, "m")
		}},
		{name: "keys in CC", at: 1024, far: 20_000, says: "(406)", stores: true, try: func(s *site, n int) error {
			keys := make([]any, n)
			for i := range keys {
				keys[i] = "k"
			}
			return s.amqpPublish(amqp.Table{"CC": keys}, "m")
		}},
		{name: "MiB in a transaction", at: 63, past: 65, far: 128, says: "(406)", capMiB: largeCapMiB, stores: true, try: func(s *site, n int) error {
			return s.amqpPublish(nil, strings.Fields(list(n, text(MiB), " "))...)
		}},
		onEmptyQueue(limit{name: "consumers", at: 10_000, far: 12_000, says: "(530)", capMiB: largeCapMiB, try: func(s *site, n int) error {
			return s.onChannel(func(channel *amqp.Channel) (err error) {
				for i := 0; i < n && err == nil; i++ {
					_, err = channel.Consume("s", "", false, false, false, i < n-1, nil)
				}
				return err
			})
		}}),
	})
}
