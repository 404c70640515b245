package main

import (
	"context"

	"waybill/internal/show/loadgen"
)

// maxUnacked is how many deliveries each system lets a consumer have at once. An ack that waits for a
// sync keeps its place for longer, so a small window slows only Waybill.
const maxUnacked = 20_000

func compareClient() comparison {
	const narrow = "Waybill, 4,096 unacked"
	return comparison{
		name: "client", work: "publish, receive and ack through each system's Go client", messages: 300_000,
		contenders: []contender{goClient("Waybill", loadgen.Options{Prefetch: maxUnacked}), jetStream(1), goClient(narrow, loadgen.Options{})},
		targets:    []target{{unit: perSecond, of: "Waybill", over: "JetStream", atLeast: 3}, {unit: perSecond, of: narrow, over: "JetStream"}},
	}
}

func compareClientFanout() comparison {
	return comparison{
		name: "client-fanout", work: "the same with 4 subscriptions, counting deliveries", messages: 150_000,
		contenders: []contender{goClient("Waybill", loadgen.Options{Subscriptions: 4}), jetStream(4)},
		targets:    []target{{unit: perSecond, of: "Waybill", over: "JetStream", atLeast: 2}},
	}
}

func compareClientOrdered() comparison {
	return comparison{
		name: "client-ordered", work: "one subscription, with key order over 10,000 keys and without", messages: 300_000,
		contenders: []contender{goClient("ordered", loadgen.Options{Keys: 10_000}), goClient("unordered", loadgen.Options{})},
		targets:    []target{{unit: perSecond, of: "ordered", over: "unordered", atLeast: 0.85}},
	}
}

// goClient is the load of "waybill bench".
func goClient(name string, opts loadgen.Options) contender {
	return onServer(name, "", func(_ context.Context, s *server) (runner, error) {
		return func(ctx context.Context, messages int) (figures, error) {
			opts.Count, opts.Size = messages, payloadBytes
			result, err := loadgen.Run(ctx, s.client, opts)
			return figures{perSecond: result.DeliveryRate}, err
		}, nil
	})
}
