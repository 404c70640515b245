package groups

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"waybill/internal/broker/catalog"
	"waybill/internal/broker/commit"
	"waybill/internal/broker/documents"
	"waybill/internal/broker/errs"
	"waybill/internal/broker/log"
	"waybill/internal/core/group"
	"waybill/internal/event"
)

const (
	groupKind       = "group"
	groupOffsetKind = "group_offset"

	// Console tools leave behind a group with no offsets at every run.
	bareGroupLifetime = 10 * time.Minute
)

// Groups mirrors a namespace's group documents.
type Groups struct {
	documents documents.Documents
	topics    catalog.Topics
	logs      log.Logs
	now       func() time.Time

	// mu comes before the namespace's lock, so that work on many groups delays no delivery.
	mu sync.Mutex
	// groups is true to the store only while commits runs, and is then read again.
	groups  map[string]*storedGroup
	commits *commit.Pipeline
	// written is the latest commit with a change to them, or nil.
	written *commit.Commit

	listing topicListing
}

// New reads nothing until the groups are first used.
func New(docs documents.Documents, topics catalog.Topics, logs log.Logs, now func() time.Time) *Groups {
	return &Groups{documents: docs, topics: topics, logs: logs, now: now}
}

type storedGroup struct {
	Name string `json:"name"`
	group.Roster
	ChangedAt time.Time `json:"changed_at"`

	offsets map[TopicPartition]storedOffset
	// lapsesAt is when members known only from before a restart or a reload are taken for gone. It is
	// zero once a door has set the roster again, and so watches them.
	lapsesAt time.Time
	// memberRevisions has the revision of each member that has a document of its own.
	memberRevisions map[string]int64
}

type storedOffset struct {
	Group string `json:"group"`
	Position
	TopicUID    [16]byte  `json:"topic_uid"`
	CommittedAt time.Time `json:"committed_at"`
	// Reached is the highest offset ever committed. A group that goes back to read events again has
	// not missed them if they expire meanwhile.
	Reached int64 `json:"reached"`
	// Missed leaves out the gap that the group is still behind.
	Missed    int64     `json:"missed,omitempty"`
	MovedOnAt time.Time `json:"moved_on_at,omitzero"`
}

func (o *storedOffset) gap(log log.Bounds) int64 { return log.Overtaken(o.Reached) }

// turn is one turn at the groups. Its changes are made in memory at once and written together.
type turn struct {
	owner  *Groups
	now    time.Time
	groups map[string]*storedGroup
	logs   map[string]groupLog
	writes []documents.Document
	// failed is set if a topic could not be looked at, which makes the turn's results worthless.
	failed error
}

type groupLog struct {
	uid        [16]byte
	partitions []log.Bounds
	err        error
}

// with returns once everything that use wrote or saw is durable.
func (gs *Groups) with(ctx context.Context, use func(*turn) error) error {
	stored, err := gs.begin(ctx, use)
	if err != nil || stored == nil {
		return err
	}
	return stored.Wait(ctx)
}

func (gs *Groups) begin(ctx context.Context, use func(*turn) error) (*commit.Commit, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	commits := gs.documents.Current()
	if err := commits.Err(); err != nil {
		return nil, err
	}
	if gs.commits != commits {
		groups, err := gs.loadGroups(ctx, gs.groups)
		if err != nil {
			return nil, err
		}
		gs.groups, gs.commits, gs.written = groups, commits, nil
	}

	tx := &turn{owner: gs, now: gs.now(), groups: gs.groups, logs: map[string]groupLog{}}
	err := use(tx)
	if tx.failed == nil && len(tx.writes) > 0 {
		gs.written, tx.failed = gs.write(tx.writes)
	}
	if tx.failed != nil {
		return nil, tx.failed // The pipeline has stopped, so the next turn reads the groups again.
	}
	return gs.written, err
}

// write keeps to the pipeline that the groups were read from. A later one may lack the group to which the documents add.
func (gs *Groups) write(docs []documents.Document) (*commit.Commit, error) {
	return documents.Begin(gs.commits, docs)
}

// loadGroups keeps the rosters in previous, whose members may be connected still.
func (gs *Groups) loadGroups(ctx context.Context, previous map[string]*storedGroup) (map[string]*storedGroup, error) {
	groups, err := loadRosters(ctx, gs.documents)
	if err != nil {
		return nil, err
	}
	now := gs.now()
	for _, g := range groups {
		g.offsets = map[TopicPartition]storedOffset{}
		if live := previous[g.Name]; live != nil {
			g.Roster = live.Roster
			for id := range g.memberRevisions {
				g.memberRevisions[id] = unknownRevision
			}
		}
		var longest time.Duration
		for _, m := range g.Members {
			longest = max(longest, m.SessionTimeout)
		}
		g.lapsesAt = now.Add(longest)
	}

	offsets, err := loadGroupDocuments[storedOffset](ctx, gs.documents, groupOffsetKind)
	if err != nil {
		return nil, err
	}
	for _, o := range offsets {
		g := groups[o.Group]
		if g == nil {
			return nil, errs.Damaged("group %q has offsets but is missing", o.Group)
		}
		g.offsets[o.TopicPartition] = o
	}
	return groups, nil
}

type documentLister interface {
	List(context.Context, documents.Query) ([]documents.Document, error)
}

func loadGroupDocuments[T any](ctx context.Context, from documentLister, kind string) ([]T, error) {
	docs, err := from.List(ctx, documents.Query{Kind: kind})
	if err != nil {
		return nil, err
	}
	values := make([]T, len(docs))
	for i, doc := range docs {
		if err := json.Unmarshal(doc.Value, &values[i]); err != nil {
			return nil, errs.Damaged("%s %q: %v", kind, doc.Name, err)
		}
	}
	return values, nil
}

// log looks at a topic once in a turn, so that all the turn's figures agree.
func (tx *turn) log(name string) groupLog {
	log, seen := tx.logs[name]
	if seen {
		return log
	}
	topic, err := tx.owner.topics.Settings(name)
	if err == nil {
		log.uid = topic.UID
		log.partitions, err = tx.owner.logs.Partitions(name)
	}
	if log.err = err; err != nil && !errors.Is(err, errs.ErrNotFound) {
		tx.failed = err
	}
	tx.logs[name] = log
	return log
}

// find returns a group after dropping from it whatever has lapsed, so each of its offsets has a log.
func (tx *turn) find(name string) (*storedGroup, error) {
	g := tx.groups[name]
	if g == nil {
		return nil, errs.NotFound("group", name)
	}
	if len(g.Members) > 0 && !g.lapsesAt.IsZero() && tx.now.After(g.lapsesAt) {
		g.Roster, g.ChangedAt = g.Emptied(), tx.now
		tx.putGroup(g)
	}
	for at, o := range g.offsets {
		if log := tx.log(at.Topic); log.uid != o.TopicUID || int(at.Partition) >= len(log.partitions) {
			tx.deleteOffset(g, at)
		}
	}
	if len(g.Members) == 0 && len(g.offsets) == 0 && tx.now.Sub(g.ChangedAt) > bareGroupLifetime {
		tx.deleteGroup(g)
		return nil, errs.NotFound("group", name)
	}
	return g, nil
}

func (tx *turn) findOrMake(name string) (*storedGroup, error) {
	if g, err := tx.find(name); err == nil {
		return g, nil
	}
	if err := catalog.ValidateName("group", name); err != nil {
		return nil, err
	}
	if len(tx.groups) >= MaxGroups {
		return nil, event.TooLarge("groups", len(tx.groups)+1, MaxGroups)
	}
	g := &storedGroup{Name: name, Roster: group.Roster{State: group.Empty}, ChangedAt: tx.now, offsets: map[TopicPartition]storedOffset{}}
	tx.groups[name] = g
	tx.putGroup(g)
	return g, nil
}

func groupDocument(kind, name string, value any) documents.Document {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encode %s %q: %v", kind, name, err))
	}
	return documents.Document{Kind: kind, Name: name, Value: encoded}
}

// putGroup leaves out a roster that is too large to store. Its members join afresh after a restart.
func (tx *turn) putGroup(g *storedGroup) {
	own, apart := *g, []group.Member(nil)
	if g.Type == group.ConsumerType {
		own.Members, apart = nil, g.Members
	}
	tx.putMembers(g, apart)
	doc := groupDocument(groupKind, g.Name, own)
	if len(doc.Value) > documents.MaxBytes {
		doc = groupDocument(groupKind, g.Name, storedGroup{Name: g.Name, Roster: g.Emptied(), ChangedAt: g.ChangedAt})
	}
	tx.writes = append(tx.writes, doc)
}

func (tx *turn) deleteGroup(g *storedGroup) {
	for at := range g.offsets {
		tx.deleteOffset(g, at)
	}
	tx.putMembers(g, nil)
	delete(tx.groups, g.Name)
	tx.writes = append(tx.writes, documents.Document{Kind: groupKind, Name: g.Name})
}

// offsetName is unambiguous because names hold no control characters.
func offsetName(group string, at TopicPartition) string {
	return fmt.Sprintf("%s\x1f%s\x1f%d", group, at.Topic, at.Partition)
}

func (tx *turn) putOffset(g *storedGroup, o storedOffset) {
	g.offsets[o.TopicPartition] = o
	tx.writes = append(tx.writes, groupDocument(groupOffsetKind, offsetName(o.Group, o.TopicPartition), o))
}

func (tx *turn) deleteOffset(g *storedGroup, at TopicPartition) {
	if _, known := g.offsets[at]; known {
		delete(g.offsets, at)
		tx.writes = append(tx.writes, documents.Document{Kind: groupOffsetKind, Name: offsetName(g.Name, at)})
	}
}
