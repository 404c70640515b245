package amqp_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

// scenario drives a broker through amqp091-go and writes down what it sees.
type scenario func(s *session)

// TestScenarios holds Waybill to RabbitMQ: each scenario must see the same on both.
// With -v it prints what that is.
func TestScenarios(t *testing.T) {
	shareBrokers(t)
	for _, group := range []map[string]scenario{declaring, routing, publishing, consuming, deadLettering, limiting, policies, streaming, framing} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				want := observe(t, "rabbitmq", rabbitMQ(t).URL(), name, group[name])
				t.Logf("RabbitMQ:\n%s", strings.Join(want, "\n"))
				if len(want) == 0 {
					t.Fatal("the scenario observed nothing")
				}
				got := observe(t, "waybill", waybillURL(t), name, group[name])
				if len(got) != len(want) {
					t.Fatalf("Waybill:\n%s", strings.Join(got, "\n"))
				}
				for i := range want {
					if got[i] != want[i] {
						t.Errorf("observation %d differs\nRabbitMQ: %s\nWaybill:  %s", i+1, want[i], got[i])
					}
				}
			})
		}
	}
}
