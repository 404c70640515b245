package auth

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestAGlobMatchesAsItsRegularExpressionDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	tokens := [][2]string{{"a", "a"}, {"/", "/"}, {"é", "é"}, {"*", ".*"}, {"?", "."}, {`\*`, `\*`}, {`\\`, `\\`}}
	for range 5000 {
		var glob, pattern, name string
		for range random.IntN(6) {
			token := tokens[random.IntN(len(tokens))]
			glob, pattern = glob+token[0], pattern+token[1]
		}
		for range random.IntN(6) {
			name += []string{"a", "/", "é", "*", `\`}[random.IntN(5)]
		}
		if want := regexp.MustCompile("^" + pattern + "$").MatchString(name); Match(glob, name) != want {
			t.Fatalf("Match(%q, %q) is not %v", glob, name, want)
		}
		if prefix, rest := Prefix(Literal(name)); prefix != name || rest != "" || !Match(Literal(name), name) {
			t.Fatalf("%q does not survive Literal", name)
		}
	}
}

func granting(right Right, topics ...string) []Grant {
	return []Grant{{May: []Right{right}, Topics: topics}}
}

func TestGrantsAddToRolesAndAreNoRole(t *testing.T) {
	u := &User{Roles: View, Grants: granting(MayPublish, "orders.*")}
	if !u.May(View, Group, "any") || !u.May(Publish, Topic, "orders.eu") {
		t.Error("a role or a grant does not hold")
	}
	if u.May(Publish, Topic, "payments") || u.May(Publish, Subscription, "orders.eu") || u.May(Consume, Topic, "orders.eu") || u.Can(Publish) {
		t.Error("the grant reaches another name, kind or right")
	}
	if allocations := testing.AllocsPerRun(10, func() { u.May(Publish, Topic, "orders.eu") }); allocations > 0 {
		t.Errorf("a decision allocates %v times", allocations)
	}
}

func TestOnlyAGlobThatNamesThemReachesTheServersTopics(t *testing.T) {
	all, named := &User{Grants: granting(MayConsume, "*")}, &User{Grants: granting(MayConsume, "waybill.*")}
	if all.Knows(Topic, "waybill.alerts") || !named.Knows(Topic, "waybill.alerts") || all.Includes(named) {
		t.Error("* reaches the alerts, or waybill.* does not")
	}
}

func TestAUserWhoIsHeldFollowsTheSet(t *testing.T) {
	set := func(users ...User) *Users {
		s, err := NewUsers(append(users, User{Name: "root", Secret: "root", Roles: Admin})...)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	app := func(topic string) User { return User{Name: "app", Secret: "app", Grants: granting(MayPublish, topic)} }
	users := set(app("a"))
	held, _ := users.Lookup("app")
	for _, step := range []struct {
		next       *Users
		mayA, mayB bool
	}{{set(app("b")), false, true}, {set(), false, false}, {set(app("a")), false, false}} {
		if err := users.Replace(step.next); err != nil || held.May(Publish, Topic, "a") != step.mayA || held.May(Publish, Topic, "b") != step.mayB {
			t.Errorf("%+v: %v, and they have %+v", step, err, held.Now().Grants)
		}
	}
}

func TestBadGrantsAreRefused(t *testing.T) {
	for want, grants := range map[string][]Grant{
		"may lists":       {{Topics: []string{"a"}}},
		"name some":       granting(MayView),
		"unknown right":   granting("admin", "a"),
		"one line":        granting(MayView, "a\n"),
		"escapes nothing": granting(MayView, `a\`),
		"names in all":    granting(MayView, make([]string, MaxGlobs+1)...),
	} {
		if err := ValidateGrants(grants); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
