package dashboard

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/route"
	"waybill/internal/event"
)

// maxMergedPartitions bounds the reads behind a topic's list of its latest events.
const maxMergedPartitions = 32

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
	// The events are the latest unless one of From, Key and a cursor is given.
	From, Key, Partition string
	Latest               bool
	// Unmerged says that the latest events come from the first partitions only.
	Unmerged bool
	List     []eventRow
	Next     string
	Problem  string
}

type eventRow struct {
	ID        event.ID
	Key, Type string
	Preview   string
	Size      int64
	Published Moment
	Tombstone bool
}

func (v *Visit) eventRow(e *event.Event) eventRow {
	return eventRow{e.ID, shortText(e.Key), e.Type, shortText(e.Body), int64(len(e.Body)), v.Moment(time.UnixMilli(e.Time)), e.Tombstone()}
}

func loadTopic(v *Visit) (any, error) {
	topic, err := v.NS.Topics.Get(v.Param("name"))
	if err != nil {
		return nil, err
	}
	page := &topicPage{Admin: v.Admin(), From: v.field("from"), Key: v.Param("key"), Partition: v.field("partition")}
	if page.topicRow, err = v.topicRow(topic); err != nil {
		return nil, err
	}
	page.Warnings = admin.TopicWarnings(v.NS.whole, topic)
	ranked, err := worstFirst(v.NS)
	if err != nil {
		return nil, err
	}
	bound := lists.Filter(ranked, func(s standing) bool { return slices.Contains(boundTopics(s.Settings), topic.Name) })
	page.Subscribers, page.Standings = len(bound), listed(bound)
	page.Problem, err = v.formProblem(page.listEvents(v))
	return page, err
}

func (p *topicPage) listEvents(v *Visit) (err error) {
	query := log.Query{Cursor: v.Param("cursor"), Limit: pageRows}
	if p.Partition != "" {
		partition, err := strconv.ParseInt(p.Partition, 10, 32)
		if err != nil || partition < 0 || int(partition) >= len(p.Bounds) {
			return errs.Invalid("the partition is a number from 0 to %d", len(p.Bounds)-1)
		}
		query.Partition, query.HasPartition = int32(partition), true
	}
	if p.Latest = p.From == "" && p.Key == "" && query.Cursor == ""; p.Latest {
		return p.listLatest(v, query)
	}
	if p.From != "" {
		if query.From, err = admin.ParseTypedPoint(p.From, v.Now); err != nil {
			return err
		}
		query.Latest = query.From.IsZero()
	}
	if p.Key != "" {
		query.Key = []byte(p.Key)
	}
	var cursor string
	if p.List, cursor, err = v.events(p.Name, query, searchDeadline()); cursor != "" {
		p.Next = link("topic", "name", p.Name, "key", p.Key, "partition", p.Partition, "cursor", cursor)
	}
	return err
}

// listLatest merges the ends of the partitions, since the log is read forwards only.
func (p *topicPage) listLatest(v *Visit, query log.Query) error {
	first, count := int32(0), min(len(p.Bounds), maxMergedPartitions)
	if query.HasPartition {
		first, count = query.Partition, 1
	}
	p.Unmerged = !query.HasPartition && count < len(p.Bounds)
	// Large events are listed fewer at a time, or each update would read hundreds of megabytes.
	const readBytes = 8 << 20
	for partition := first; partition < first+int32(count); partition++ {
		b := p.Bounds[partition]
		if b.Events() == 0 {
			continue
		}
		limit := min(pageRows/2, 1+readBytes/int64(count)/(1+b.Bytes/b.Events()))
		tail := log.Query{Partition: partition, HasPartition: true, Last: int(limit), Limit: int(limit)}
		rows, _, err := v.events(p.Name, tail, searchDeadline())
		if err != nil {
			return err
		}
		p.List = append(p.List, rows...)
	}
	slices.SortFunc(p.List, func(a, b eventRow) int { return cmp.Compare(b.ID.Seq, a.ID.Seq) })
	p.List = p.List[:min(len(p.List), pageRows/2)]
	return nil
}

// events reads until it has query.Limit or the deadline passes. cursor is empty at the end of the log.
func (v *Visit) events(topic string, query log.Query, deadline time.Time) (rows []eventRow, cursor string, err error) {
	if len(query.Key) > 0 {
		query.Deadline = deadline
	}
	for {
		page, err := v.NS.Logs.Events(v.Ctx, topic, query)
		if err != nil {
			return nil, "", err
		}
		rows = append(rows, lists.Map(page.Events, v.eventRow)...)
		if !page.More {
			return rows, "", nil
		}
		query.Cursor, query.Limit = page.Next, query.Limit-len(page.Events)
		if query.Limit <= 0 || time.Now().After(deadline) {
			return rows, page.Next, nil
		}
	}
}
