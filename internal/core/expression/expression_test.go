package expression

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"waybill/internal/core/filter"
	"waybill/internal/event"
)

const orderJSON = `{"id": 9007199254740993, "total": 120.5, "count": 3, "note": null, "paid": true, "at": "2026-03-01T10:00:00Z",
	"customer": {"name": "Zo\u00eb <z>", "tier": "gold"}, "lines": [{"sku": "a", "n": 1}, {"sku": "b", "n": 2}], "twice": 1, "twice": 2, "a.b": 1}`

func order(body string) *event.Event {
	return &event.Event{
		Key: []byte("order-7"), Type: "order.paid", Version: "2", Body: []byte(body), CaselessHeaders: true,
		Headers: []event.Header{{Name: "region", Value: []byte("us")}, {Name: "Region", Value: []byte("eu")}},
	}
}

func match(t testing.TB, source string, e *event.Event) (bool, error) {
	t.Helper()
	f, err := CompileFilter(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return f.Match(&filter.Input{Event: e})
}

func TestFiltersSeeTheWholeEvent(t *testing.T) {
	// The second is large enough to be indexed, and is saved as Windows would.
	padded := "\uFEFF\r\n" + `{"padding": "` + strings.Repeat("x", maxScannedBytes) + `",` + orderJSON[1:] + "\r\n"
	for _, source := range []string{
		`key == "order-7" && event_type.startsWith("order.") && int(version) >= 2`,
		`headers["REGION"] == "eu" && headers.region in ["eu", "uk"] && size(headers) == 1`,
		`!("tenant" in headers) && !has(headers.tenant) && headers.all(name, name == "region") && headers == {"region": "eu"}`,
		`body.total > 100 && body.count < 3.5 && body.count == 3.0 && body.paid && body.note == null`,
		`body.total * 2 > 240 && body.count * 1.5 == 4.5 && body.count / 2 == 1 && body.count / 2.0 == 1.5 && body.count % 2 == 1`,
		`body.id == 9007199254740993 && body.id != 9007199254740992`,
		`body.customer.name == "Zoë <z>" && body.customer == {"name": "Zoë <z>", "tier": "gold"} && {"sku": "a", "n": 1} in body.lines`,
		`body.lines.exists(l, l.sku == "b") && body.lines[1].n == 2 && size(body.lines + body.lines) == 4`,
		`body.lines.filter(l, l.n > 1).map(l, l.sku) == ["b"] && [body.count, 1][0] == 3`,
		`body.twice == 2 && body["a.b"] == 1 && has(body.note) && !has(body.other) && "id" in body`,
		`type(body) == map && type(body.lines) == list && type(body.total) == double`,
		`key.matches("^order-[0-9]+$") && !matches(key, "^x")`,
		`timestamp(body.at) > timestamp("2026-01-01T00:00:00Z") && timestamp(body.at).getHours() == 10`,
		`body.missing == 1 || key != ""`,
	} {
		for _, body := range []string{orderJSON, padded} {
			if passes, err := match(t, source, order(body)); !passes || err != nil {
				t.Errorf("%s gave %v, %v", source, passes, err)
			}
			if passes, err := match(t, "!("+source+")", order(body)); passes || err != nil {
				t.Errorf("the opposite of %s gave %v, %v", source, passes, err)
			}
		}
	}
	if passes, err := match(t, `body == null`, &event.Event{}); !passes || err != nil {
		t.Errorf("on a tombstone: %v, %v", passes, err)
	}
	if passes, err := match(t, `key == "order-7"`, order("not JSON")); !passes || err != nil {
		t.Errorf("without naming the body: %v, %v", passes, err)
	}
}

func TestAFailureSaysWhyAndQuotesNothingOfTheEvent(t *testing.T) {
	for _, c := range []struct{ source, body, want string }{
		{`body.total > 1`, `{"total": 5`, "the body is not JSON"},
		{`body.total > 1`, strings.Repeat("[", 400_000) + strings.Repeat("]", 400_000), "the body is not JSON"},
		{`body.total > 1`, `"` + strings.Repeat("x", filter.MaxBodyBytes) + `"`, "the body is over 1 MiB"},
		{`body.amount > 1`, orderJSON, `there is no field or header "amount"`},
		{`headers["tenant"] == "a"`, orderJSON, `there is no field or header "tenant"`},
		{`headers[body.customer.tier] == "a"`, orderJSON, "a field or header is missing"},
		{`body.lines[body.count].n == 1`, orderJSON, "an index is outside its list"},
		{`body.customer > 1`, orderJSON, "a value is not of the type that its operator or function takes"},
		{`timestamp(body.customer.tier) > timestamp(0)`, orderJSON, "a value cannot be converted"},
		{`1 / (body.count - 3) == 1`, orderJSON, "division by zero"},
		{`body.count`, orderJSON, "it gave something other than true or false"},
	} {
		if passes, err := match(t, c.source, order(c.body)); passes || fmt.Sprint(err) != c.want {
			t.Errorf("%s gave %v, %v; want %s", c.source, passes, err, c.want)
		}
	}
}

func TestWhatCannotWorkIsRefusedWhenCompiled(t *testing.T) {
	for source, want := range map[string]string{
		"key ==":                    "line 1, column",
		"true &&\n  tenant == 'a'":  "line 2, column 3: undeclared reference to 'tenant'",
		`type == "a"`:               "event_type",
		"key == 1":                  "no matching overload",
		"key":                       "must give true or false, and gives string",
		`key.matches("(")`:          "missing closing )",
		"key.matches(version)":      "written out in quotes",
		strings.Repeat(" ", 5000):   "the limit is 4096",
		strings.Repeat("[", 2000):   "recursion",
		`key.matches("(abc){999}")`: "too large",
	} {
		if _, err := CompileFilter(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gave %v, want %s", source, err, want)
		}
	}
}

func TestAHostileExpressionIsStoppedByItsCostLimit(t *testing.T) {
	e := order(`{"text": "` + strings.Repeat("a", 500_000) + `", "short": "ab", "list": [` + strings.Repeat("1,", 2000) + `1]}`)
	doubled := func(start, step string) string { return start + strings.Repeat(".map(x, "+step+")", 50) }
	for name, source := range map[string]string{
		"nested loops":       `body.list.all(a, body.list.all(b, body.list.all(c, a + b + c > 0)))`,
		"loops of constants": strings.Repeat("[0,1,2,3,4,5,6,7,8,9].all(x, ", 12) + "true" + strings.Repeat(")", 12),
		"a doubling string":  doubled("[body.short]", "x + x") + ` == []`,
		"a doubling list":    doubled("[body.list]", "x + x") + `.all(x, 2 in x)`,
		"a doubling tree":    doubled("[key]", "[x, x]") + `.all(x, x == x)`,
		"a doubling map":     doubled("[key]", `{"a": x, "b": x}`) + `.all(x, x == x)`,
		"a doubling type":    doubled("[[key]]", "{x: x}") + ` == []`,
		"a slow pattern":     `body.text.matches("(a?){100}b")`,
		"rereading":          `body.list.all(x, !body.text.contains("b"))`,
		"recomparing":        `body.list.all(x, body == body)`,
		"time zones":         `body.list.all(x, body.list.all(y, timestamp(x).getHours("+01:00") >= 0))`,
	} {
		began := time.Now()
		passes, err := match(t, source, e)
		// No list may be a map's key, so that one fails at once. What it tests is that compiling ends.
		if passes || err == nil || name != "a doubling type" && !errors.Is(err, ErrTooCostly) {
			t.Errorf("%s gave %v, %v", name, passes, err)
		}
		t.Logf("%s: %v", name, time.Since(began))
	}
	if passes, err := match(t, `body.list.map(x, x + 1).all(x, x == 2) && body.text.startsWith("a")`, e); !passes || err != nil {
		t.Errorf("an honest filter on the same event gave %v, %v", passes, err)
	}
}

func transform(t testing.TB, source string, e *event.Event) ([]byte, bool, error) {
	t.Helper()
	compiled, err := CompileTransform(source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return compiled.Apply(e)
}

func TestATransformGivesAStringAsItIsAndTheRestAsJSON(t *testing.T) {
	for source, want := range map[string]string{
		`"order " + string(body.id) + " of " + body.customer.name`: "order 9007199254740993 of Zoë <z>",
		`""`: "",
		`{"z": body.id, "name": body.customer.name, "double": string(body.total * 2), "key": key}`: `{"double":"241","key":"order-7","name":"Zoë <z>","z":9007199254740993}`,
		`body.lines.map(l, {l.sku: l.n})`: `[{"a":1},{"b":2}]`,
		`[body.lines[0], headers, null, 1.5, true, b"hi", timestamp(body.at), duration("90s"), {1: []}]`: `[{"sku": "a", "n": 1},{"region":"eu"},null,1.5,true,"aGk=","2026-03-01T10:00:00Z","90s",{"1":[]}]`,
		`body`: orderJSON,
	} {
		body, isText, err := transform(t, source, order(orderJSON+"\n"))
		if strings.TrimSpace(string(body)) != want || body == nil || isText != (source[0] == '"') || err != nil {
			t.Errorf("%s gave %s, %v, %v", source, body, isText, err)
		}
	}
	large := order(`{"text": "` + strings.Repeat("a", 600_000) + `"}`)
	for source, want := range map[string]error{
		`body.text + body.text`: errResultTooLarge, `[body, body]`: errResultTooLarge, `[body.text, body.text]`: errResultTooLarge,
		`1.0 / 0.0`: errResultNotJSON, `type(1)`: errResultNotJSON,
		"[key]" + strings.Repeat(".map(x, [x, x])", 50): ErrTooCostly,
	} {
		if _, _, err := transform(t, source, large); !errors.Is(err, want) {
			t.Errorf("%.40s gave %v, want %v", source, err, want)
		}
	}
}

// Whatever the body, taking it apart lazily must find what encoding/json finds.
func FuzzABodyIsReadAsEncodingJSONReadsIt(f *testing.F) {
	for _, seed := range []string{orderJSON, `{"a\"b": "\\", "": [1e3, -0, {}], "\ud83d\ude00": "\n"} `, `{}`, `{"a": 1,}`, `{"a": 01}`, ``} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var whole map[string]any
		var pairs [][2]any
		decoded := json.Unmarshal([]byte(body), &whole)
		out, _, err := transform(t, `body.map(name, [name, body[name]])`, order(body))
		if valid := json.Valid([]byte(strings.TrimPrefix(body, "\uFEFF"))); !valid && err == nil {
			t.Fatalf("%q was taken for JSON", body)
		}
		// The two mend broken Unicode in different ways.
		if decoded != nil || whole == nil || strings.ContainsRune(fmt.Sprint(whole), '\uFFFD') {
			return
		}
		if err = errors.Join(err, json.Unmarshal(out, &pairs)); err != nil || len(pairs) != len(whole) {
			t.Fatalf("%q gave %s, %v", body, out, err)
		}
		for _, pair := range pairs {
			if !reflect.DeepEqual(whole[pair[0].(string)], pair[1]) {
				t.Errorf("%q gave %v", body, pair)
			}
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	e := order(`{"padding": "` + strings.Repeat("x", 750) + `",` + orderJSON[1:])
	for name, source := range map[string]string{"header": `headers["region"] == "eu"`, "body": `body.total > 100`} {
		f, err := CompileFilter(source)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for in := new(filter.Input); b.Loop(); {
				*in = filter.Input{Event: e}
				if passes, _ := f.Match(in); !passes || err != nil {
					b.Fatal(passes, err)
				}
			}
		})
	}
}

func TestAHeaderTestAgreesWithTheInterpreter(t *testing.T) {
	for source, short := range map[string]bool{
		`headers["REGION"] == "eu"`: true, `headers.region != "eu"`: true, `headers.region == "us"`: true, `headers.tenant != "a"`: true,
		`body.note == "eu"`: false, `headers[key] == "eu"`: false, `headers.region == key`: false, `has(headers.region) == true`: false, `true`: false,
	} {
		f, err := CompileFilter(source)
		if err != nil || (f.program.headerTest != nil) != short {
			t.Fatalf("%s: %v, %+v", source, err, f.program)
		}
		got := fmt.Sprint(match(t, source, order(orderJSON)))
		if want := fmt.Sprint(match(t, "!!("+source+") && size(key) > 0", order(orderJSON))); got != want {
			t.Errorf("%s gave %s, and the interpreter %s", source, got, want)
		}
	}
}
