package group

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"waybill/internal/base/proptest"
)

// world is a group with clients of both protocols, which lose answers and are slow to let partitions
// go, and a server that restarts from what it stored.
type world struct {
	*rapid.T
	group   *Group
	now     time.Time
	topics  map[string]Topic
	catalog *Catalog
	clients []*client
	// stored is the roster as the broker keeps it, and revisions says which members it has written.
	stored    Roster
	revisions map[string]int64
	serial    int
}

// client is one place in which processes run, one after another.
type client struct {
	classic            bool
	id, instance, host string
	epoch              int32
	topics             []string
	pattern            string
	// reading is what it reads. It takes partitions as soon as it is told, and gives them up later.
	reading, told Assignment
	// unsure makes its next heartbeat say everything.
	unsure bool
	// A classic client must join or sync, or is waiting for the answer to that.
	mustJoin, mustSync, waiting bool
	followers                   []Member
}

var worldTopics = []string{"a1", "a2", "b1"}

func (w *world) name(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) chance(what string) bool { return rapid.IntRange(0, 7).Draw(w.T, what) == 7 }

func (w *world) changeTopic() {
	name := rapid.SampledFrom(worldTopics).Draw(w.T, "topic")
	topic, exists := w.topics[name]
	switch {
	case !exists:
		w.serial++
		w.topics[name] = Topic{ID: testTopic(w.serial, 0).ID, Name: name, Partitions: rapid.Int32Range(1, 5).Draw(w.T, "partitions")}
	case w.chance("deleted"):
		delete(w.topics, name)
	default:
		topic.Partitions++
		w.topics[name] = topic
	}
	w.catalog = NewCatalog(slices.Collect(maps.Values(w.topics)))
	w.group.Observe(w.catalog)
}

func (w *world) subscribe(c *client) {
	c.topics = slices.Sorted(slices.Values(rapid.SliceOfNDistinct(rapid.SampledFrom(worldTopics), 1, 3, rapid.ID).Draw(w.T, "topics")))
	if c.pattern, c.unsure, c.mustJoin = "", true, c.classic; !c.classic && w.chance("pattern") {
		c.pattern = "a."
	}
}

// replace stops a client's process, cleanly or not, and starts another.
func (w *world) replace(i int) {
	old := w.clients[i]
	switch {
	case w.chance("crashes") || old.id == "":
	case old.classic && old.instance == "":
		_ = w.group.Leave(old.id, "", w.now)
	case !old.classic && old.instance == "":
		_, _ = w.group.Beat(BeatRequest{MemberID: old.id, Epoch: LeaveEpoch}, w.now)
	case !old.classic:
		_, _ = w.group.Beat(BeatRequest{MemberID: old.id, InstanceID: old.instance, Epoch: AwayEpoch}, w.now)
	}
	w.clients[i] = w.newClient(old.instance, rapid.Bool().Draw(w.T, "classic"))
}

func (w *world) newClient(instance string, classic bool) *client {
	c := &client{classic: classic, instance: instance, host: w.name("host")}
	if w.subscribe(c); !classic {
		c.id = w.name("member")
	}
	return c
}

func (c *client) receive(assigned Assignment) {
	c.told, c.reading = assigned, NewAssignment(slices.Concat(c.reading, assigned))
}

func (w *world) beat(c *client, lost bool) {
	req := BeatRequest{MemberID: c.id, Epoch: c.epoch, Host: c.host, RebalanceTimeout: -1, ReadClassic: readTestMember}
	if c.unsure || c.epoch == JoinEpoch {
		req.InstanceID, req.Topics, req.Pattern, req.Owned = c.instance, c.topics, &c.pattern, new(c.reading)
		req.RebalanceTimeout, req.SessionTimeout = testRebalance, testSession
	}
	answer, err := w.group.Beat(req, w.now)
	switch c.unsure = lost || err != nil; {
	case lost:
	case err != nil:
		c.epoch, c.reading, c.told = JoinEpoch, nil, nil
	case answer.Assignment != nil:
		c.receive(*answer.Assignment)
		fallthrough
	default:
		c.epoch = answer.Epoch
	}
}

func readTestMember(metadata, _ []byte) (subscription ClassicSubscription, _ error) {
	return subscription, json.Unmarshal(metadata, &subscription)
}

func (w *world) encode(value any) []byte {
	encoded, err := json.Marshal(value)
	if err != nil {
		w.Fatal(err)
	}
	return encoded
}

func (w *world) decode(encoded []byte, into any) {
	if err := json.Unmarshal(encoded, into); err != nil {
		w.Fatal(err)
	}
}

// act is a cooperative classic client's next request.
func (w *world) act(c *client) {
	me := Identity{c.id, c.instance, c.epoch}
	switch {
	case c.waiting:
	case c.mustJoin:
		c.waiting, c.mustJoin, c.mustSync, c.reading = true, false, false, c.told
		subscription := &ClassicSubscription{Owned: w.catalog.named(c.reading)}
		w.group.Join(c, JoinRequest{
			ProtocolType: ConsumerProtocolType, Subscription: subscription, Nonce: w.name(""), Invite: true,
			Member: Member{
				ID: c.id, InstanceID: c.instance, Topics: c.topics, SessionTimeout: testSession, RebalanceTimeout: testRebalance,
				Protocols: []Protocol{{"cooperative", w.encode(subscription)}},
			},
		}, w.now)
	case c.mustSync:
		c.waiting = true
		w.group.Sync(c, SyncRequest{Identity: me, Assignments: w.lead(c.followers), Partitions: func(_ string, encoded []byte) (named map[string][]int32) {
			_ = json.Unmarshal(encoded, &named)
			return named
		}}, w.now)
	default:
		c.fail(w.group.Heartbeat(me, w.now))
	}
}

// lead deals the partitions out in turn, but holds back one that another client is reading.
func (w *world) lead(members []Member) map[string][]byte {
	assignments := map[string][]byte{}
	for turn, m := range members {
		var share Assignment
		for _, topic := range w.catalog.topics {
			for index := int32(turn); index < topic.Partitions; index += int32(len(members)) {
				share = append(share, Partition{topic.ID, index})
			}
		}
		share = share.only(func(p Partition) bool {
			return !slices.ContainsFunc(w.clients, func(c *client) bool { return c.id != m.ID && c.reading.has(p) })
		})
		assignments[m.ID] = w.encode(w.catalog.named(NewAssignment(share)))
	}
	return assignments
}

func (c *client) fail(err error) {
	if err == nil {
		return
	}
	if c.mustJoin, c.mustSync = true, false; !errors.Is(err, ErrRebalancing) {
		c.reading, c.told = nil, nil
	}
	if errors.Is(err, ErrUnknownMember) || errors.Is(err, ErrFenced) {
		c.id = ""
	}
}

func (w *world) answer(c *client, answer Answer) {
	switch c.waiting = false; {
	case errors.Is(answer.Err, ErrInvited):
		c.id, c.mustJoin = answer.MemberID, true
	case answer.Err != nil:
		c.fail(answer.Err)
	case !c.mustSync:
		c.id, c.epoch, c.followers, c.mustSync = answer.MemberID, answer.Generation, answer.Members, true
	default:
		if answer.Partitions == nil && answer.Assignment != nil {
			w.decode(answer.Assignment, &answer.Partitions)
		}
		c.receive(w.catalog.identified(answer.Partitions))
		c.mustSync, c.mustJoin = false, c.mustJoin || len(c.reading) > len(c.told)
	}
}

// settle does what the door and the broker do after each call.
func (w *world) settle() {
	answers, changed := w.group.Take()
	roster := w.group.Roster()
	if rebalancing := roster.State == Joining || roster.State == Assigning; changed && (!rebalancing || len(w.revisions) > 0) {
		w.store(roster)
	}
	for _, answer := range answers {
		w.answer(answer.To.(*client), answer)
	}
	for _, c := range w.clients {
		// One that has been removed may read on, but can commit nothing.
		if !slices.ContainsFunc(roster.Members, func(m Member) bool { return m.ID == c.id }) {
			c.reading, c.told = nil, nil
		}
	}
}

func (w *world) store(roster Roster) {
	revisions := map[string]int64{}
	roster.Members = slices.Clone(roster.Members)
	for i, m := range roster.Members {
		if roster.Type == ConsumerType {
			revisions[m.ID] = m.Revision
		}
		if written, ok := w.revisions[m.ID]; ok && roster.Type == ConsumerType && written == m.Revision {
			roster.Members[i] = w.stored.Members[slices.IndexFunc(w.stored.Members, func(s Member) bool { return s.ID == m.ID })]
		}
	}
	w.stored, w.revisions = roster, revisions
}

func (w *world) restart() {
	if roster := w.group.Roster(); roster.Type == ConsumerType && string(w.encode(roster)) != string(w.encode(w.stored)) {
		w.Fatalf("a change was not stored:\n%s\n%s", w.encode(roster), w.encode(w.stored))
	}
	var loaded Roster
	w.decode(w.encode(w.stored), &loaded)
	for id := range w.revisions {
		w.revisions[id] = 0
	}
	w.group = Restore(loaded, w.now)
	w.group.Observe(w.catalog)
	for _, c := range w.clients {
		if c.waiting {
			c.waiting, c.mustJoin, c.mustSync = false, true, false
		}
	}
}

func (w *world) step(c *client, lost bool) {
	if c.classic {
		w.act(c)
	} else {
		w.beat(c, lost)
	}
	w.settle()
}

func (c *client) letGo() { c.reading, c.unsure = c.told, true }

func (w *world) pass(d time.Duration) {
	w.now = w.now.Add(d)
	w.group.Expire(w.now)
	w.settle()
}

func (w *world) checkOwners() {
	readers := map[Partition]*client{}
	for _, c := range w.clients {
		// A deleted topic has nothing to read, and a classic client has no name by which to claim it.
		for _, p := range c.reading.only(func(p Partition) bool { return w.catalog.Name(p.Topic) != "" }) {
			if other := readers[p]; other != nil {
				w.Fatalf("%s and %s both read %v in %s", other.id, c.id, p, w.encode(w.group.Roster()))
			}
			readers[p] = c
		}
	}
	members := w.group.Roster().Members
	if w.group.Type() == ConsumerType && len(members) > 0 && !slices.ContainsFunc(members, func(m Member) bool { return !m.SpeaksClassic() }) {
		w.Fatal("the group stayed a consumer group with only classic members")
	}
}

// converge lets the clients behave for longer than any timeout, after which every partition must be read.
func (w *world) converge() {
	w.clients = append(w.clients, w.newClient("", false))
	for range 2 * testSession / time.Second {
		for range 3 {
			for _, c := range w.clients {
				c.letGo()
				w.step(c, false)
			}
			w.checkOwners()
		}
		w.pass(time.Second)
	}
	if roster := w.group.Roster(); roster.State != Stable || len(roster.Members) != len(w.clients) {
		w.Fatalf("it ended as %s", w.encode(roster))
	}
	for _, topic := range w.topics {
		wants := func(c *client) bool {
			return slices.Contains(c.topics, topic.Name) || (c.pattern != "" && regexp.MustCompile(c.pattern).MatchString(topic.Name))
		}
		for index := range topic.Partitions {
			reader := slices.IndexFunc(w.clients, func(c *client) bool { return c.reading.has(Partition{topic.ID, index}) })
			if slices.ContainsFunc(w.clients, wants) != (reader >= 0) || (reader >= 0 && !wants(w.clients[reader])) {
				w.Fatalf("partition %d of %s is read by client %d in %s", index, topic.Name, reader, w.encode(w.group.Roster()))
			}
		}
	}
}

func TestNoPartitionEverHasTwoReadersAndInTheEndEachHasOne(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w := &world{T: t, group: Restore(Roster{}, testStart), now: testStart, topics: map[string]Topic{}}
		for range 3 {
			w.changeTopic()
		}
		for _, instance := range []string{"", "", "one", "two"} {
			w.clients = append(w.clients, w.newClient(instance, rapid.Bool().Draw(t, "classic")))
		}
		for range 150 {
			i := rapid.IntRange(0, len(w.clients)-1).Draw(t, "client")
			switch rapid.IntRange(0, 29).Draw(t, "action") {
			case 20, 21, 22:
				w.clients[i].letGo()
			case 23, 24:
				w.replace(i)
			case 25:
				w.subscribe(w.clients[i])
			case 26:
				w.changeTopic()
			case 27:
				w.restart()
			case 28:
				w.pass(3 * time.Second)
			case 29:
				if consumer, ok := w.group.rules.(*Consumer); ok {
					consumer.restsUntil = w.now.Add(longestRest) // as if the group were large
				}
			default:
				w.step(w.clients[i], w.chance("lost"))
			}
			w.settle()
			w.checkOwners()
		}
		w.converge()
	})
}
