package dashboard

import (
	"slices"

	"waybill/internal/admin"
	"waybill/internal/admin/settings"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/log"
	"waybill/internal/core/route"
)

type topicRow struct {
	catalog.Topic
	Bounds        []log.Bounds
	Events, Bytes int64
	Subscribers   int
}

func (v *Visit) topicRow(t catalog.Topic) (topicRow, error) {
	bounds, err := v.NS.Logs.Partitions(t.Name)
	row := topicRow{Topic: t, Bounds: bounds}
	for _, b := range bounds {
		row.Events += b.Events()
		row.Bytes += b.Bytes
	}
	return row, err
}

type topicsPage struct {
	Admin    bool
	Filter   string
	Rows     []topicRow
	Matching int
}

func loadTopics(v *Visit) (any, error) {
	topics, err := v.NS.Topics.List()
	if err != nil {
		return nil, err
	}
	subscriptions, err := v.NS.Subscriptions.List()
	if err != nil {
		return nil, err
	}
	subscribers := map[string]int{}
	for i := range subscriptions {
		for _, topic := range boundTopics(&subscriptions[i]) {
			subscribers[topic]++
		}
	}

	page := topicsPage{Admin: v.Admin(), Filter: v.field("filter")}
	topics = lists.Filter(topics, func(t catalog.Topic) bool { return containsFold(t.Name, page.Filter) })
	page.Matching = len(topics)
	for _, t := range listed(topics) {
		row, err := v.topicRow(t)
		if unlessGone(err) != nil {
			return nil, err
		}
		row.Subscribers = subscribers[t.Name]
		page.Rows = append(page.Rows, row)
	}
	return page, nil
}

// boundTopics names each topic that a subscription is bound to, once.
func boundTopics(s *catalog.Subscription) []string {
	topics := lists.Map(s.Bindings, func(b route.Binding) string { return b.Topic })
	slices.Sort(topics)
	return slices.Compact(topics)
}

type topicPage struct {
	topicRow
	Admin     bool
	Standings []standing
	Warnings  []string
	Draws     []bindingText
	eventList
}

func loadTopic(v *Visit) (any, error) {
	topic, err := v.NS.Topics.Get(v.Param("name"))
	if err != nil {
		return nil, err
	}
	page := &topicPage{Admin: v.Admin(), Draws: v.describeBindings(settings.Topics.Tree(topic)["bindings"])}
	if page.topicRow, err = v.topicRow(topic); err != nil {
		return nil, err
	}
	page.Warnings = append(admin.TopicWarnings(v.NS.whole, topic), admin.FilterWarnings(v.NS.whole.Topics.FilterFailures(topic.Name))...)
	ranked, err := worstFirst(v.NS)
	if err != nil {
		return nil, err
	}
	bound := lists.Filter(ranked, func(s standing) bool { return slices.Contains(boundTopics(s.Settings), topic.Name) })
	page.Subscribers, page.Standings = len(bound), listed(bound)
	page.eventList, err = v.browse(page.topicRow)
	return page, err
}
