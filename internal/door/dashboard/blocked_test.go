package dashboard

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"waybill/internal/core/ledger"
)

func TestEveryBlockedKeyIsAPageAway(t *testing.T) {
	s := newSite(t)
	s.subscribe("warehouse")
	s.get("blocked?name=warehouse").says(http.StatusOK, "No key is blocked")
	var keys []string
	for i := range 2*pageRows + 1 {
		keys = append(keys, fmt.Sprintf("key%03d", i))
	}
	head := s.publish(keys...)
	s.answer("warehouse", len(keys), ledger.InvalidPayload)
	s.publish(keys...)

	s.get("").says(http.StatusOK, "Blocked 101 keys wait, the longest behind a dead letter")
	s.get("subscription?name=warehouse").says(http.StatusOK, "101 keys wait", "Open the event that blocks the key", "Blocked keys 101 List all")
	first := s.get("blocked?name=warehouse").says(http.StatusOK, "key000 1 Dead letter", "key049", "Newer")
	if !strings.Contains(first.Body.String(), `href="event?id=`+head.String()) {
		t.Error("the first key does not link to the event that blocks it")
	}
	second, _ := first.next()
	last, _ := second.says(http.StatusOK, "key050", "key099").next()
	last.says(http.StatusOK, "key100", "Older").omits("Newer")
	back := func(r reply) reply {
		return s.get(html.UnescapeString(regexp.MustCompile(`rel="prev" href="([^"]*)"`).FindStringSubmatch(r.Body.String())[1]))
	}
	back(back(last).says(http.StatusOK, "key050")).says(http.StatusOK, "key000").omits("Older")
	s.get("blocked?name=warehouse&cursor=x").says(http.StatusUnprocessableEntity, "cursor")
}
