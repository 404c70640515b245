package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"waybill/client"
)

// pruning is the fate of all that a file does not name.
type pruning struct {
	// deletions are in the order in which to make them.
	deletions []*candidate
	spared    []*candidate
	exists    map[itemID]bool
	namespace string
}

// candidate is something on the server that the file does not name.
type candidate struct {
	itemID
	// Loses says what goes with it, and Count how many events or records that is.
	Loses   string `json:"loses"`
	Count   *int64 `json:"count,omitempty"`
	Deleted bool   `json:"deleted"`
	// Reason is why it is spared. MadeBy is set if that is its maker.
	Reason string `json:"reason,omitempty"`
	MadeBy string `json:"made_by,omitempty"`

	createdAt time.Time
	needs     []itemID
	bindings  []client.Binding
}

// planPruning spares the work of each maker that is not in also, and whatever the rest needs.
func planPruning(ctx context.Context, c *client.Client, t *topology, also map[string]bool) (pruning, error) {
	in, err := takeInventory(ctx, c)
	if err != nil {
		return pruning{}, err
	}
	if in.firstRelease && !also["all"] {
		return pruning{}, errors.New("the server is older than this program, and cannot tell what a door made: upgrade it, or add --also-made-by all")
	}
	if in.notAdmin {
		return pruning{}, errors.New("--prune needs the role admin, because it must see all that uses what it deletes")
	}
	p := pruning{namespace: in.namespace, deletions: []*candidate{}, spared: []*candidate{}, exists: map[itemID]bool{}}
	named, looksNamed := map[itemID]bool{}, map[itemID]bool{}
	var staying []*candidate
	for _, item := range t.items() {
		id := itemID{item.Kind, item.Name}
		named[id], looksNamed[itemID{id.Kind, asItLooks(id.Name)}] = true, true
		staying = append(staying, &candidate{itemID: id, needs: needsOf(item.settings), bindings: item.bindings})
	}
	// Apply keeps the SNS subscriptions of what the file names.
	for _, s := range in.subscriptions {
		if id := subscriptionID(s.Name); named[id] {
			kept := slices.DeleteFunc(slices.Clone(s.Bindings), func(b client.Binding) bool { return !isSNS(b) })
			staying = append(staying, &candidate{itemID: id, needs: needsOf(&client.Subscription{Bindings: kept}), bindings: kept})
		}
	}

	var all []*candidate
	doomed := map[itemID]*candidate{}
	for _, c := range slices.Concat(in.candidates(), in.userCandidates(t)) {
		if p.exists[c.itemID] = true; named[c.itemID] {
			continue
		}
		if also["all"] || also[c.MadeBy] {
			c.MadeBy = ""
		} else if c.MadeBy != "" {
			c.Reason = "made by " + c.MadeBy
		}
		if c.Reason == "" && looksNamed[itemID{c.Kind, asItLooks(c.Name)}] {
			c.Reason = "the file has a name that looks the same, and differs in a space or an accent"
		}
		if all = append(all, c); c.Reason == "" {
			doomed[c.itemID] = c
		} else {
			staying = append(staying, c)
		}
	}
	spareWhatIsNeeded(staying, all, doomed, autoDeleted(in, t))
	for _, c := range all {
		if c.Reason == "" {
			p.deletions = append(p.deletions, c)
		} else {
			p.spared = append(p.spared, c)
		}
	}
	return p, nil
}

// autoDeleted is the topics that go with their last binding, once the file has been applied.
func autoDeleted(in *inventory, t *topology) map[itemID]bool {
	topics := map[itemID]bool{}
	for _, topic := range slices.Concat(in.topics, t.Topics) {
		topics[topicID(topic.Name)] = topic.AutoDelete
	}
	return topics
}

// spareWhatIsNeeded takes out of doomed whatever would break, or take along, something that stays.
func spareWhatIsNeeded(staying, all []*candidate, doomed map[itemID]*candidate, autoDeleted map[itemID]bool) {
	spare := func(c *candidate, reason string) {
		delete(doomed, c.itemID)
		c.Reason, staying = reason, append(staying, c)
	}
	bound := map[itemID]bool{}
	for len(staying) > 0 {
		for len(staying) > 0 {
			user := staying[0]
			staying = staying[1:]
			for _, id := range user.needs {
				if c := doomed[id]; c != nil {
					spare(c, fmt.Sprintf("%s uses it", user.itemID))
				}
			}
			for _, b := range user.bindings {
				bound[topicID(b.Topic)] = true
			}
		}
		for _, c := range all {
			for _, b := range c.bindings {
				if id := topicID(b.Topic); doomed[c.itemID] != nil && autoDeleted[id] && doomed[id] == nil && !bound[id] {
					bound[id] = true
					spare(c, fmt.Sprintf("%s has auto_delete, and would go with it", id))
				}
			}
		}
	}
}

// candidates are in an order in which no deletion raises the count of a later one: sources feed topics,
// and those feed subscriptions. A topic with auto_delete comes before what could take it along uncounted.
func (in *inventory) candidates() (all []*candidate) {
	for _, s := range in.sources {
		all = append(all, &candidate{
			itemID: itemID{"source", s.Name}, createdAt: s.CreatedAt, needs: needsOf(&s),
			Loses: "it stops reading " + s.Stats.Upstream,
		})
	}
	for _, autoDelete := range []bool{true, false} {
		for _, t := range in.topics {
			if t.AutoDelete == autoDelete {
				all = append(all, &candidate{
					itemID: topicID(t.Name), createdAt: t.CreatedAt, needs: needsOf(&t), bindings: t.Bindings,
					Loses: counted(t.Stats.Events, "event"), Count: new(t.Stats.Events), MadeBy: likelyMaker(makerOfTopic(&t), t.DoorSettings),
				})
			}
		}
	}
	for _, s := range in.subscriptions {
		loses := counted(s.Stats.Pending, "pending record") + " and " + counted(s.Stats.DeadLettered, "dead letter")
		if s.Stats.Consumers+s.Stats.Receivers > 0 || s.Stats.InFlight > 0 {
			loses += ", and it is in use"
		}
		maker := likelyMaker(s.MadeBy, s.DoorSettings)
		if maker == "" && slices.ContainsFunc(s.Bindings, isSNS) {
			maker = client.SNS
		}
		all = append(all, &candidate{
			itemID: subscriptionID(s.Name), createdAt: s.CreatedAt, needs: needsOf(&s), bindings: s.Bindings,
			Loses: loses, Count: new(s.Stats.Pending + s.Stats.DeadLettered), MadeBy: maker,
		})
	}
	return all
}

// likelyMaker also goes by a door's settings, since the first release did not always note the maker.
func likelyMaker(madeBy string, doorSettings []string) string {
	if madeBy == "" && len(doorSettings) > 0 {
		return doorOf(doorSettings[0])
	}
	return madeBy
}

// userCandidates are none unless the file lists users, and then only those of the namespaces that it covers.
func (in *inventory) userCandidates(t *topology) (all []*candidate) {
	if t.Users == nil {
		return nil
	}
	covered := map[string]bool{in.namespace: true}
	for _, n := range t.Namespaces {
		covered[n.Name] = true
	}
	for _, u := range in.users {
		c := &candidate{itemID: itemID{"user", u.Name}, Loses: "their secret stops working, and their connections end"}
		switch isAdmin := slices.Contains(u.Roles, "admin"); {
		case isAdmin && (covered[u.Namespace] || u.Namespace == "*"):
			// This may be the caller, or the last one who could put things right.
			c.Reason = "only 'waybill user delete' deletes an admin"
		case !covered[u.Namespace]:
			continue
		case hasNoRights(&u):
			c.Reason = "a file cannot make a user who has no rights"
		}
		all = append(all, c)
	}
	return all
}
