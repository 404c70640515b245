package dashboard

import (
	"slices"
	"strings"

	"waybill/internal/access/connections"
	"waybill/internal/admin"
	"waybill/internal/admin/scope"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
)

type trafficPage struct {
	*Visit
	Filter, Node string
	// The two lists are cut short, and the counts are of all that matches the filter.
	Topics                      []trafficRow
	Connections                 []*connections.Connection
	TopicCount, ConnectionCount int
	PerDoor                     map[string]int
}

type trafficRow struct{ log.Activity }

// BytesPerSecond is whole, as a size must be.
func (r trafficRow) BytesPerSecond() int64 { return int64(r.PerSecond.Bytes) }

func loadTraffic(v *Visit) (any, error) {
	config := &v.dashboard.config
	page := trafficPage{Visit: v, Filter: v.field("filter"), Node: admin.NodeName(config.Directory), PerDoor: map[string]int{}}
	topics, err := admin.BusiestFirst(v.NS.whole)
	if err != nil {
		return nil, err
	}
	topics = lists.Filter(scope.Traffic(v.User, topics), func(a log.Activity) bool { return containsFold(a.Topic+a.Subscription, page.Filter) })
	page.TopicCount, page.Topics = len(topics), lists.Map(listed(topics), func(a log.Activity) trafficRow { return trafficRow{a} })

	// A browser has several sockets and asks on any of them, so leaving out only this one would have rows flicker.
	host := func(address string) string { return address[:strings.LastIndex(address, ":")+1] }
	own := connections.Admitted(v.request, v.User.Name, v.namespace)
	others := slices.DeleteFunc(scope.Connections(v.User, config.Connections.In(v.namespace)), func(c *connections.Connection) bool {
		return own != nil && c.Door == own.Door && c.User == own.User && c.Client == own.Client && host(c.Remote) == host(own.Remote)
	})
	others = lists.Filter(others, func(c *connections.Connection) bool {
		return page.Filter == "" || containsFold(strings.Join(append(c.Consumes(), c.Door, c.User, c.Remote, c.Client), "\n"), page.Filter)
	})
	for _, c := range others {
		page.PerDoor[c.Door]++
	}
	page.ConnectionCount, page.Connections = len(others), listed(others)
	return page, nil
}

func closeConnection(v *Visit) (any, error) {
	if v.Param("id") == "" {
		return nil, errs.Invalid("the form names no connection")
	}
	err := v.change(func() error {
		return v.operator().CloseConnection(v.Ctx, v.dashboard.config.Connections, v.Param("id"), "")
	})
	// One that has gone since the page was drawn is as good as closed.
	return Redirect(link("traffic", "filter", v.Param("filter"))), unlessGone(err)
}
