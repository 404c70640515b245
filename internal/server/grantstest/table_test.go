// Package grantstest holds every operation of every door of a real server to the table in operations.txt.
package grantstest

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"waybill/internal/access/auth"
)

//go:embed operations.txt
var table string

// row is a line of operations.txt, which explains its columns.
type row struct{ door, operation, needs, arguments string }

func readTable() (rows []row) {
	for line := range strings.Lines(table) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			cells := append(regexp.MustCompile(` +\| +`).Split(line, 4), "")
			rows = append(rows, row{cells[0], cells[1], cells[2], cells[3]})
		}
	}
	return rows
}

// need is one right on one thing. A name of "*" is any, and so is an empty kind or right.
type need struct {
	right auth.Right
	kind  auth.Kind
	name  string
}

var (
	rights = []auth.Right{auth.MayPublish, auth.MayConsume, auth.MayView, auth.MayManage}
	kinds  = map[byte]auth.Kind{'t': auth.Topic, 's': auth.Subscription, 'g': auth.Group}
)

// clauses are all needed, and one need of each will do.
func (r row) clauses() (all [][]need) {
	if !strings.Contains(r.needs, ":") {
		return nil
	}
	for clause := range strings.SplitSeq(r.needs, " + ") {
		var either []need
		for text := range strings.SplitSeq(clause, ",") {
			right, thing, _ := strings.Cut(text, ":")
			n := need{auth.Right(strings.TrimPrefix(right, "any")), kinds[thing[0]], "*"}
			if !strings.HasSuffix(thing, "*") {
				n.name = "mine-" + thing[strings.IndexByte(thing, '/')+1:]
			}
			either = append(either, n)
		}
		all = append(all, either)
	}
	return all
}

// probe is a user's grants, each of one right on one name or on "mine-*" or "elsewhere-*".
type probe []need

func (p probe) name() string {
	var parts []string
	for _, n := range p {
		parts = append(parts, fmt.Sprintf("%s.%.1s.%s", n.right, n.kind, n.name))
	}
	return strings.ReplaceAll(strings.Join(parts, "+"), "*", "all")
}

// meets is the test's own reading of the rules, which shares no code with the server's.
func (p probe) meets(r row) bool {
	has := func(n need) bool {
		return slices.ContainsFunc(p, func(g need) bool {
			return (n.right == "" || g.right == n.right || g.right == auth.MayManage) && (n.kind == "" || g.kind == n.kind) &&
				(n.name == "*" || g.name == n.name || g.name == "mine-*")
		})
	}
	return r.needs != "role" && !slices.ContainsFunc(r.clauses(), func(either []need) bool { return !slices.ContainsFunc(either, has) })
}

// probes are each right on each kind, all rights on the right names and on the wrong ones and, where a row
// needs several things, just those, with every other right in the place of each.
func (r row) probes() (all []probe) {
	var mine, elsewhere probe
	for _, kind := range auth.Kinds {
		for _, right := range rights {
			all = append(all, probe{{right, kind, "mine-*"}})
		}
		mine, elsewhere = append(mine, need{auth.MayManage, kind, "mine-*"}), append(elsewhere, need{auth.MayManage, kind, "elsewhere-*"})
	}
	all = append(all, elsewhere, mine)
	if clauses := r.clauses(); len(clauses) > 1 {
		var exact probe
		for _, either := range clauses {
			exact = append(exact, either[0])
		}
		for i := range exact {
			for _, right := range rights {
				varied := slices.Clone(exact)
				varied[i].right = right
				all = append(all, varied)
			}
		}
	}
	return all
}

// door is how the table reaches one.
type door struct {
	// operations come from the door's own table.
	operations []string
	// try gives all that the door answered.
	try func(user string, r row) (refused bool, answer string)
}

func TestEveryOperationOfEveryDoorAgainstEveryKindOfGrant(t *testing.T) {
	rows, users := readTable(), map[string]probe{}
	for _, r := range rows {
		for _, p := range r.probes() {
			users[p.name()] = p
		}
	}
	w := start(t, users)
	doors := w.doors()
	for name, d := range doors {
		for _, operation := range d.operations {
			if !slices.ContainsFunc(rows, func(r row) bool { return r.door == name && r.operation == operation }) {
				t.Errorf("operations.txt needs a row such as: %s | %s | role", name, operation)
			}
		}
	}
	tried := 0
	for _, r := range rows {
		if !slices.Contains(doors[r.door].operations, r.operation) {
			t.Errorf("%s has no operation %s", r.door, r.operation)
			continue
		}
		if r.needs == "session" {
			continue
		}
		for _, p := range r.probes() {
			refused, answer := doors[r.door].try(p.name(), r)
			tried++
			wrong, told := refused == p.meets(r), strings.Contains(answer, "theirs")
			if wrong {
				t.Errorf("%v, as %s: refused is %v: %.300s", r, p.name(), refused, answer)
			}
			if told {
				at := strings.Index(answer, "theirs")
				t.Errorf("%v, as %s: it tells of others: %.200s", r, p.name(), answer[max(0, at-100):])
			}
			if !refused && strings.Contains(r.needs, "manage") && !strings.HasPrefix(r.operation, "GET") {
				w.restore()
			}
			if wrong || told {
				break
			}
		}
	}
	t.Logf("%d rows, %d calls", len(rows), tried)
}
