package group

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Limits on what a consumer group divides. A topic that would take it past one is left out.
const (
	MaxPartitions = 100_000
	// MaxSubscriptions counts each topic once for each member that asks for it.
	MaxSubscriptions = 1_000_000
)

// Making the targets takes time in proportion to a group's partitions and subscriptions. So a large group
// rests afterwards, and members that come or go meanwhile share the next making.
const (
	largeGroup  = 2000
	restPerUnit = 10 * time.Microsecond
	longestRest = time.Second
)

// demand is a topic with the members that ask for it, as ascending places in the assignor's list of them.
type demand struct {
	Topic
	subscribers []int
}

// assignor divides the partitions among members, given each one's present target.
type assignor func(demands []demand, present []Assignment) []Assignment

// DefaultAssignor is for a group whose members name none.
const DefaultAssignor = "uniform"

var assignors = map[string]assignor{DefaultAssignor: assignUniformly, "range": assignRanges}

// Assignors lists the names that a member may vote for.
func Assignors() []string { return slices.Sorted(maps.Keys(assignors)) }

func (g *Consumer) observe(catalog *Catalog) {
	if catalog != g.catalog {
		g.catalog, g.topicsChanged = catalog, true
		clear(g.matches)
	}
}

// retarget brings the targets up to date. A change of topics that moves no partition starts no epoch.
func (g *Consumer) retarget() {
	membersChanged := g.membersChanged
	if resting := g.now.Before(g.restsUntil) && len(g.members) > 0; resting || (!membersChanged && !g.topicsChanged) {
		return
	}
	g.membersChanged, g.topicsChanged = false, false

	// In this order a static member keeps its ranges when it comes back with another member id.
	members := slices.SortedFunc(slices.Values(g.members), func(a, b *consumer) int {
		return cmp.Or(strings.Compare(cmp.Or(a.InstanceID, a.ID), cmp.Or(b.InstanceID, b.ID)), strings.Compare(a.InstanceID, b.InstanceID))
	})
	demands, leftOut := g.gatherDemands(members)
	g.changed, g.topicsLeftOut = g.changed || leftOut != g.topicsLeftOut, leftOut
	topics, size := make([]Topic, len(demands)), 0
	for i, d := range demands {
		topics[i], size = d.Topic, size+int(d.Partitions)+len(d.subscribers)
	}
	if size >= largeGroup {
		g.restsUntil = g.now.Add(min(time.Duration(size)*restPerUnit, longestRest))
	}
	if !membersChanged && g.topics != nil && slices.Equal(topics, g.topics) {
		return
	}
	g.topics, g.assignor = topics, g.vote()

	present := make([]Assignment, len(members))
	for i, m := range members {
		present[i] = m.Target
	}
	moved := false
	for i, target := range assignors[g.assignor](demands, present) {
		if !slices.Equal(target, present[i]) {
			members[i].Target, moved = target, true
			g.touch(members[i])
		}
	}
	if moved || membersChanged {
		g.epoch++
		g.changed = true
	}
}

// vote picks the assignor that most members name.
func (g *Consumer) vote() string {
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.Assignor]++
	}
	winner := DefaultAssignor
	for _, name := range Assignors() {
		if votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

// gatherDemands gives the topics in order of name.
func (g *Consumer) gatherDemands(members []*consumer) (demands []demand, leftOut int) {
	byName, byPattern := map[int][]int{}, map[string][]int{}
	for i, m := range members {
		for _, name := range m.Topics {
			if topic, exists := g.catalog.byName[name]; exists {
				byName[topic] = append(byName[topic], i)
			}
		}
		if m.Pattern != "" {
			byPattern[m.Pattern] = append(byPattern[m.Pattern], i)
		}
	}
	maps.DeleteFunc(g.patterns, func(text string, _ *regexp.Regexp) bool { return byPattern[text] == nil })
	maps.DeleteFunc(g.matches, func(text string, _ []int) bool { return byPattern[text] == nil })

	// The lists of members are joined only for the topics that fit.
	askers := map[int][][]int{}
	for topic, subscribers := range byName {
		askers[topic] = append(askers[topic], subscribers)
	}
	for text, subscribers := range byPattern {
		for _, topic := range g.matching(text) {
			askers[topic] = append(askers[topic], subscribers)
		}
	}
	var partitions, subscriptions int
	for _, place := range g.byClaimToRoom(slices.Sorted(maps.Keys(askers))) {
		topic, asked := g.catalog.topics[place], 0
		for _, subscribers := range askers[place] {
			asked += len(subscribers)
		}
		if partitions+int(topic.Partitions) > MaxPartitions || subscriptions+asked > MaxSubscriptions {
			leftOut++
			continue
		}
		subscribers := slices.Concat(askers[place]...)
		slices.Sort(subscribers)
		demands = append(demands, demand{topic, slices.Compact(subscribers)})
		partitions, subscriptions = partitions+int(topic.Partitions), subscriptions+asked
	}
	slices.SortFunc(demands, func(a, b demand) int { return strings.Compare(a.Name, b.Name) })
	return demands, leftOut
}

// byClaimToRoom puts first the topics that the group has already, so that a new one cannot push them out.
func (g *Consumer) byClaimToRoom(places []int) []int {
	targeted := map[TopicID]bool{}
	for _, m := range g.members {
		for i, p := range m.Target {
			if i == 0 || m.Target[i-1].Topic != p.Topic {
				targeted[p.Topic] = true
			}
		}
	}
	var old, fresh []int
	for _, place := range places {
		if targeted[g.catalog.topics[place].ID] {
			old = append(old, place)
		} else {
			fresh = append(fresh, place)
		}
	}
	return append(old, fresh...)
}

func (g *Consumer) matching(text string) []int {
	places, tried := g.matches[text]
	if pattern := g.patterns[text]; !tried && pattern != nil {
		for place, topic := range g.catalog.topics {
			if pattern.MatchString(topic.Name) {
				places = append(places, place)
			}
		}
		g.matches[text] = places
	}
	return places
}
