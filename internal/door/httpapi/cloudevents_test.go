package httpapi_test

import "testing"

func TestAQuotedCloudEventsHeaderIsUnquotedAndThenPercentDecoded(t *testing.T) {
	d := openShipments(t)
	for sent, want := range map[string]string{
		`"two words"`:       `two words`,
		`" a \"b\" \\ \n"`:  ` a "b" \ n`,
		`"%E2%82%AC %2541"`: `€ %41`,
		`"100%"`:            `100%`,
		`%22kept%22`:        `"kept"`,
		`""`:                ``,
		`{"a":"b"}`:         `{"a":"b"}`,
		`"a" and "b"`:       `"a" and "b"`,
		`"open\"`:           `"open\"`,
		`"`:                 `"`,
	} {
		d.ok("POST /v1/topics/shipments/events", "", `Ce-Specversion: "1.0"`, "Ce-Id: id"+sent, "Ce-Source: /s", `Ce-Type: "a.b"`, "Ce-Subject: "+sent)
		got := d.receiveOne("warehouse")
		equal(t, "the type and the subject "+sent, [2]string{got.Type, got.Headers["ce_subject"]}, [2]string{"a.b", want})
	}
}
