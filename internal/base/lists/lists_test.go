package lists_test

import (
	"slices"
	"strconv"
	"testing"

	"waybill/internal/base/lists"
)

func TestMapKeepsTheOrderAndIsNeverNil(t *testing.T) {
	if got := lists.Map([]int{2, 1}, strconv.Itoa); !slices.Equal(got, []string{"2", "1"}) {
		t.Errorf("got %q", got)
	}
	if lists.Map(nil, strconv.Itoa) == nil {
		t.Error("no items gave nil, which is null in JSON")
	}
}

func TestFilterLeavesItsInputAlone(t *testing.T) {
	items := []int{1, 2, 3}
	kept := lists.Filter(items, func(n int) bool { return n > 1 })
	if !slices.Equal(kept, []int{2, 3}) || !slices.Equal(items, []int{1, 2, 3}) {
		t.Errorf("kept %v, and left %v", kept, items)
	}
}
