package main

import (
	"context"
	"fmt"
	"strings"

	"waybill/client"
	"waybill/internal/show/loadgen"
)

// The one grant that fits comes after all of these, so that each decision tries them all.
const otherGrants = 20

func compareClientGrants() comparison {
	var grants []string
	for i := range otherGrants {
		grants = append(grants, fmt.Sprintf(`{may: [publish, consume], topics: ["*.team-%d"], subscriptions: ["*.team-%[1]d"]}`, i))
	}
	grants = append(grants, `{may: [manage], topics: ["*bench*"], subscriptions: ["*bench*"]}`)
	return comparison{
		name: "client-grants", work: "the work of client, as a user with 21 grants and as one with a role", messages: 300_000,
		contenders: []contender{goClientAs("grants", "grants: ["+strings.Join(grants, ", ")+"]"), goClientAs("role", "roles: [admin]")},
		targets:    []target{{unit: perSecond, of: "grants", over: "role", atLeast: 0.97}},
	}
}

// goClientAs is goClient for a user with the given rights, in YAML.
func goClientAs(name, rights string) contender {
	const secret = "secret-of-the-benchmark"
	return onServer(name, "users: [{name: bench, secret: "+secret+", "+rights+"}]", func(_ context.Context, s *server) (runner, error) {
		c, err := client.New(s.URL(), client.Options{Secret: secret})
		return func(ctx context.Context, messages int) (figures, error) {
			result, err := loadgen.Run(ctx, c, loadgen.Options{Count: messages, Size: payloadBytes})
			return figures{perSecond: result.DeliveryRate}, err
		}, err
	})
}
