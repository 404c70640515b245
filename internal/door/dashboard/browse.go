package dashboard

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"waybill/internal/admin"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/event"
)

const (
	// maxMergedPartitions bounds the reads behind a topic's list of its latest events.
	maxMergedPartitions = 32
	latestRows          = pageRows / 2
)

var errBadCursor = errs.Invalid("the cursor is not one that this page gave")

// eventList is the part of a topic's page that browses its log.
type eventList struct {
	From, Key, Partition string
	// Latest lists are newest first. A list is oldest first if From or Key is given.
	Latest bool
	// Unmerged says that the latest events come from the first partitions only.
	Unmerged bool
	List     []eventRow
	Pager    pager
	Problem  string
}

type eventRow struct {
	ID        event.ID
	Key       []byte
	Type      string
	Preview   string
	Size      int64
	Published Moment
	Tombstone bool
}

func (v *Visit) eventRow(e *event.Event) eventRow {
	return eventRow{e.ID, slices.Clone(e.Key), e.Type, bodyPreview(e.Body), int64(len(e.Body)), v.Moment(time.UnixMilli(e.Time)), e.Tombstone()}
}

func (v *Visit) browse(t topicRow) (l eventList, err error) {
	l = eventList{From: v.field("from"), Key: v.Param("key"), Partition: v.field("partition")}
	l.Latest = l.From == "" && l.Key == ""
	next, err := l.read(v, t)
	l.Pager = v.pager(link("topic", "name", t.Name, "from", l.From, "key", l.Key, "partition", l.Partition), next, l.Latest)
	l.Problem, err = v.formProblem(err)
	return l, err
}

func (l *eventList) read(v *Visit, t topicRow) (next string, err error) {
	query := log.Query{Cursor: v.Param("cursor"), Key: parseKey(l.Key), Limit: pageRows}
	if l.Partition != "" {
		partition, err := strconv.ParseInt(l.Partition, 10, 32)
		if err != nil || partition < 0 || int(partition) >= len(t.Bounds) {
			return "", errs.Invalid("the partition is a number from 0 to %d", len(t.Bounds)-1)
		}
		query.Partition, query.HasPartition = int32(partition), true
	}
	if l.Latest {
		return l.readLatest(v, t, query)
	}
	if l.From != "" {
		if query.From, err = admin.ParseTypedPoint(l.From, v.Now); err != nil {
			return "", err
		}
		query.Latest = query.From.IsZero()
	}
	l.List, next, err = v.events(t.Name, query, searchDeadline())
	return next, err
}

// readLatest merges the ends of the partitions. Its cursor is the offset in each at which to stop.
func (l *eventList) readLatest(v *Visit, t topicRow, query log.Query) (next string, err error) {
	bounds := t.Bounds[:min(len(t.Bounds), maxMergedPartitions)]
	if query.HasPartition {
		bounds = t.Bounds[query.Partition:][:1]
	}
	l.Unmerged = !query.HasPartition && len(bounds) < len(t.Bounds)
	ends := lists.Map(bounds, func(b log.Bounds) int64 { return b.Stable })
	if query.Cursor != "" {
		// A partition that is newer than the cursor has nothing older.
		clear(ends)
		for i, text := range strings.Split(query.Cursor, ".") {
			end, err := strconv.ParseInt(text, 10, 64)
			if err != nil || i >= len(ends) {
				return "", errBadCursor
			}
			ends[i] = min(end, bounds[i].Stable)
		}
	}

	// Large events are listed fewer at a time, or each update would read hundreds of megabytes.
	const readBytes = 8 << 20
	deadline := searchDeadline()
	for i, b := range bounds {
		limit := min(latestRows, 1+readBytes/len(bounds)/(1+b.EventBytes()))
		var rows []eventRow
		if rows, ends[i], err = v.eventsBefore(t.Name, query.Partition+int32(i), b.Start, ends[i], limit, deadline); err != nil {
			return "", err
		}
		l.List = append(l.List, rows...)
	}
	slices.SortFunc(l.List, func(a, b eventRow) int { return cmp.Compare(b.ID.Seq, a.ID.Seq) })
	shown := min(len(l.List), latestRows)
	for _, left := range l.List[shown:] {
		i := left.ID.Partition - query.Partition
		ends[i] = max(ends[i], left.ID.Offset+1)
	}
	l.List = l.List[:shown]
	for i, b := range bounds {
		if ends[i] > b.Start {
			return strings.Join(lists.Map(ends, func(end int64) string { return strconv.FormatInt(end, 10) }), "."), nil
		}
	}
	return "", nil
}

// eventsBefore returns all events from some offset up to end, and that offset. The log is read forwards
// only and may have gaps, so it steps back by spans that grow until it has enough.
func (v *Visit) eventsBefore(topic string, partition int32, start, end int64, limit int, deadline time.Time) (rows []eventRow, from int64, _ error) {
	for span := int64(limit); end > start && len(rows) < limit; {
		from := max(start, end-span)
		// This read must be whole, and its limit bounds it.
		found, _, err := v.events(topic, log.Query{Partition: partition, HasPartition: true, Offset: from, Limit: int(min(end-from, int64(limit)+1))}, time.Time{})
		if err != nil {
			return nil, 0, err
		}
		if found = lists.Filter(found, func(e eventRow) bool { return e.ID.Offset < end }); len(found) > limit {
			span = max(int64(limit), span/4)
			continue
		}
		rows, end, span = append(rows, found...), from, 2*span
		if log.HasPassed(deadline) {
			break
		}
	}
	return rows, end, nil
}

// events reads until it has query.Limit or the deadline, if any, passes. cursor is empty at the end of the log.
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
		if query.Limit <= 0 || log.HasPassed(deadline) {
			return rows, page.Next, nil
		}
	}
}
