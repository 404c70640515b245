package snspolicy_test

import (
	"strings"
	"testing"

	"waybill/internal/core/filter"
	"waybill/internal/core/snspolicy"
	"waybill/internal/event"
)

// Each case is a policy, a body that passes it and one that does not.
var bodyCases = [][3]string{
	{`{"a":["x","y"]}`, `{"a":"y"}`, `{"a":"Y"}`},
	{`{"a":["x"],"b":[1]}`, `{"a":"x","b":1.0}`, `{"a":"x","b":"1"}`},
	{`{"a":[true]}`, `{"a":true}`, `{"a":"true"}`},
	{`{"a":[null]}`, `{"a":null}`, `{}`},
	{`{"a":["x"]}`, `{"a":["w",["x"]]}`, `{"a":{"x":"x"}}`},
	{`{"a":[{"prefix":"ba"}]}`, `{"a":"ball"}`, `{"a":"aba"}`},
	{`{"a":[{"suffix":"ll"}]}`, `{"a":"ball"}`, `{"a":"lla"}`},
	{`{"a":[{"equals-ignore-case":"TÉ"}]}`, `{"a":"té"}`, `{"a":"te"}`},
	{`{"a":[{"wildcard":"a*b*ba"}]}`, `{"a":"a-bba"}`, `{"a":"a-ba"}`},
	{`{"a":[{"wildcard":"\\**"}]}`, `{"a":"*x"}`, `{"a":"x*"}`},
	{`{"a":[{"anything-but":"x"}]}`, `{"a":"y"}`, `{}`},
	{`{"a":[{"anything-but":["x",5]}]}`, `{"a":["x","z"]}`, `{"a":["x",5]}`},
	{`{"a":[{"anything-but":{"prefix":"x"}}]}`, `{"a":"yx"}`, `{"a":"xy"}`},
	{`{"a":[{"anything-but":{"suffix":["x","y"]}}]}`, `{"a":"xz"}`, `{"a":"zy"}`},
	{`{"a":[{"anything-but":{"wildcard":"*x*"}}]}`, `{"a":"abc"}`, `{"a":"axc"}`},
	{`{"a":[{"numeric":["=",3.015e2]}]}`, `{"a":301.5}`, `{"a":301}`},
	{`{"a":[{"numeric":[">",0,"<=",150]}]}`, `{"a":150}`, `{"a":0}`},
	{`{"a":[{"numeric":[">=",0,"<",150]}]}`, `{"a":0}`, `{"a":150}`},
	{`{"a":[{"numeric":["<",0]}]}`, `{"a":-2e12}`, `{"a":"-1"}`},
	{`{"a":[{"cidr":"10.0.0.0/24"}]}`, `{"a":"10.0.0.255"}`, `{"a":"10.0.1.0"}`},
	{`{"a":[{"exists":true}]}`, `{"a":0}`, `{"a":{"b":1}}`},
	{`{"a":[{"exists":true}]}`, `{"a":false}`, `{"a":["",null]}`},
	{`{"a":{"b":[{"exists":false}]}}`, `{"c":1}`, `{"a":{"b":1}}`},
	{`{"a":[{"exists":false},"x"]}`, `{"a":[]}`, `{"a":"y"}`},
	{`{"a":{"b":[1],"c":[2]}}`, `{"a":[{"b":0},{"b":1,"c":2}]}`, `{"a":[{"b":1},{"c":2}]}`},
	{`{"a.b":[1]}`, `{"a":{"b":1}}`, `{"a":1}`},
	{`{"s":["x"],"$or":[{"a":[1]},{"b":[2]}]}`, `{"s":"x","b":2}`, `{"a":1,"b":2}`},
	{`{"d":{"$or":[{"a":[1]},{"$or":[{"b":[2]},{"c":[3]}]}]}}`, `{"d":{"c":3}}`, `{"c":3}`},
	{`{"$or":[{"prefix":"a"},{"prefix":"b"}]}`, `{"$or":"be"}`, `{"prefix":"a"}`},
}

func match(t *testing.T, text string, onBody bool, e event.Event) (bool, error) {
	t.Helper()
	policy, err := snspolicy.Compile(text, onBody)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return policy.Match(&filter.Input{Event: &e})
}

func TestOperatorsOnTheBody(t *testing.T) {
	for _, c := range bodyCases {
		for i, body := range c[1:] {
			if got, err := match(t, c[0], true, event.Event{Body: []byte(body)}); got != (i == 0) || err != nil {
				t.Errorf("%s on %s: %v, %v", c[0], body, got, err)
			}
		}
	}
}

func TestAttributesGoByTheirTypes(t *testing.T) {
	one := func(origin event.Protocol, dataType, value string) event.Event {
		return event.Event{Origin: origin, Headers: []event.Header{{Name: "a", Type: dataType, Value: []byte(value)}}, Body: []byte("no JSON")}
	}
	for _, c := range []struct {
		policy string
		event  event.Event
		want   bool
	}{
		{`{"a":[5]}`, one(event.SNS, "Number", "5.0"), true},
		{`{"a":[5]}`, one(event.SNS, "", "5"), false},
		{`{"a":["5"]}`, one(event.SNS, "Number", "5"), false},
		{`{"a":[5]}`, one(event.SNS, "String.Array", `["x", 5]`), true},
		{`{"a":["x"]}`, one(event.SNS, "", `["x"]`), false},
		{`{"a":[{"exists":true}]}`, one(event.SNS, "Binary", "x"), false},
		{`{"b":[{"exists":false}]}`, one(event.SNS, "", "x"), true},
		{`{"b":[{"exists":false}]}`, event.Event{Origin: event.SNS}, false},
		{`{"a":[5]}`, one(event.Kafka, "", "5"), true},
		{`{"a":["5"]}`, one(event.Kafka, "", "5"), true},
		{`{"a":[{"anything-but":5}]}`, one(event.Kafka, "", "5"), false},
		{`{"A":["x"]}`, one(event.Kafka, "", "x"), false},
		{`{"A":["x"]}`, event.Event{CaselessHeaders: true, Headers: one(0, "", "x").Headers}, true},
		{`{"waybill-type":[{"prefix":"order."}]}`, event.Event{Type: "order.paid"}, true},
		{"\uFEFF{}\r\n", event.Event{}, true},
	} {
		if got, err := match(t, c.policy, false, c.event); got != c.want || err != nil {
			t.Errorf("%s on %+v: %v, %v", c.policy, c.event.Headers, got, err)
		}
	}
	if got, err := match(t, `{"a":["x"]}`, false, one(event.SNS, "String.Array", "x")); got || err == nil {
		t.Errorf("an array that is not one: %v, %v", got, err)
	}
}

func TestABodyThatCannotBeReadFails(t *testing.T) {
	for body, reason := range map[string]string{"x": "not JSON", "[]": "not a JSON object", strings.Repeat(" ", filter.MaxBodyBytes) + "{}": "over 1 MiB"} {
		got, err := match(t, `{"a":[{"exists":false}]}`, true, event.Event{Body: []byte(body)})
		if got || err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: %v, %v", reason, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	values := func(n int) string { return "[" + strings.Repeat("1,", n-1) + "1]" }
	for text, reason := range map[string]string{
		`[]`: "parse", `null`: "parse", `{"a":"x"}`: "an object or an array", `{"a":[]}`: "Empty arrays", `{"a":{}}`: "Empty objects",
		`{"a":[[1]]}`: "Match value", `{"a":[{"like":"x"}]}`: "Unrecognized match type", `{"a":[{"prefix":1}]}`: "must be a string",
		`{"a":[{"prefix":"a","suffix":"b"}]}`: "Only one key", `{"a":[{"exists":1}]}`: "true or false", `{"a":[{"cidr":"10.0.0.1"}]}`: "CIDR",
		`{"a":[{"numeric":["<",1,">",0]}]}`: "Bad numeric range", `{"a":[{"numeric":[">",2,"<",1]}]}`: "Bottom", `{"a":[{"numeric":["~",1]}]}`: "operator",
		`{"a":[{"numeric":[">","1"]}]}`: "must be numeric", `{"a":[1000000001]}`: "from -1000000000 to 1000000000", `{"a":[{"anything-but":[null]}]}`: "not supported",
		`{"a":[{"wildcard":"a**"}]}`: "Consecutive", `{"a":[{"wildcard":"*a*b*c*"}]}`: "at most 3", `{"a":[{"wildcard":"\\a"}]}`: "escape",

		`{"a":[1],"b":[1],"c":[1],"d":[1],"e":[1],"f":[1]}`:           "more than 5 keys",
		`{"a":` + values(15) + `,"b":` + values(10) + `}`:             "",
		`{"a":` + values(151) + `}`:                                   "too complex",
		`{"a":{"b":` + values(76) + `}}`:                              "too complex",
		`{"$or":[{"a":` + values(75) + `},{"b":` + values(75) + `}]}`: "",
		`{"$or":[{"a":` + values(75) + `},{"b":` + values(76) + `}]}`: "too complex",
		strings.Repeat(`{"a":`, 40) + "[1]" + strings.Repeat("}", 40): "too complex",
		`{"a":["` + strings.Repeat("x", snspolicy.MaxBytes) + `"]}`:   "over 262144 bytes",
	} {
		if _, err := snspolicy.Compile(text, true); (err == nil) != (reason == "") || err != nil && !strings.Contains(err.Error(), reason) {
			t.Errorf("%.80s: got %v, want %q", text, err, reason)
		}
	}
	if _, err := snspolicy.Compile(`{"a":{"b":[1]}}`, false); err == nil {
		t.Error("a policy on attributes was nested")
	}
}

func FuzzPolicy(f *testing.F) {
	for _, c := range bodyCases {
		f.Add(c[0], c[1])
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		e := event.Event{Origin: event.SNS, Body: []byte(value), Headers: []event.Header{{Name: "a", Type: "String.Array", Value: []byte(value)}}}
		for _, onBody := range []bool{false, true} {
			if policy, err := snspolicy.Compile(text, onBody); err == nil {
				if passes, err := policy.Match(&filter.Input{Event: &e}); passes && err != nil {
					t.Errorf("it passed, and failed with %v", err)
				}
			}
		}
	})
}
