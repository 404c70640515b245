package expression

import (
	"encoding/json"
	"testing"

	"waybill/internal/core/filter"
)

// FuzzSource runs any text as a transform and as a filter, which must agree. A filter has shortcuts past the interpreter.
func FuzzSource(f *testing.F) {
	for _, source := range []string{
		`headers["region"] == "eu"`, `headers.REGION != "us"`, `body.total * 2 > 240 && body.count % 2 == 1`, `key.matches("^order-[0-9]+$")`,
		`body.lines.filter(l, l.n > 1).map(l, {"sku": l.sku, "at": timestamp(body.at)})`, `has(body.note) ? [1.5, 2u, b"x", null] : [duration("1s")]`,
	} {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		compiled, err := CompileTransform(source)
		if err != nil {
			return
		}
		e := order(orderJSON)
		body, isText, err := compiled.Apply(e)
		if err == nil && (len(body) > MaxResultBytes || !isText && !json.Valid(body)) {
			t.Fatalf("%s gave %.200q", source, body)
		}
		if asFilter, compileErr := CompileFilter(source); compileErr == nil {
			if passes, matchErr := asFilter.Match(&filter.Input{Event: e}); matchErr == nil && (err != nil || passes != (string(body) == "true")) {
				t.Fatalf("%s gave %v as a filter, and %q, %v as a transform", source, passes, body, err)
			}
		}
	})
}
