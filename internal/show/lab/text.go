package lab

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"waybill/internal/base/lists"
	"waybill/internal/text/units"
)

// WriteText plays a scenario, and writes each beat with the state of the lanes after it.
func WriteText(ctx context.Context, w io.Writer, s Scenario) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n%s\n", s.Title, strings.Repeat("=", len(s.Title)))
	for i, beat := range s.Beats {
		snapshot, err := Run(ctx, s.Through(i+1))
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "\n%d. %s\n\n", i+1, beat.Say)
		for _, lane := range snapshot.Lanes {
			writeLane(table, lane)
		}
	}
	return table.Flush()
}

func writeLane(w io.Writer, lane LaneView) {
	order := "kept"
	if !lane.OrderKept() {
		order = "BROKEN"
	}
	fmt.Fprintf(w, "   %s\ttally\tcopies made %d, stored now %d, order %s, missed %d, handled again %d\n",
		lane.Kind, lane.Copies, lane.Stored, order, lane.Missed(), lane.Repeats())
	for i, p := range lane.Partitions {
		fmt.Fprintf(w, "\tpartition %d\t%s\n", i, byState(p.Cells))
	}
	for _, s := range lane.Services {
		position := byState(s.Messages)
		if lane.Kind == Log {
			position = fmt.Sprintf("offsets %d and %d, lag %d", s.Offsets[0].Offset, s.Offsets[1].Offset, s.Backlog)
		}
		fmt.Fprintf(w, "\t%s\t%s", s.Name, position)
		if len(s.Handled) > 0 {
			fmt.Fprint(w, "; handled")
		}
		for _, h := range s.Handled {
			fmt.Fprint(w, " ", h.Label)
		}
		fmt.Fprintln(w)
		for _, sent := range s.Keys {
			fmt.Fprintf(w, "\t\t%s: %s with the idempotency key %s\n", sent.Label, units.Plural(sent.Attempts, "attempt"), sent.IdempotencyKey)
		}
	}
}

// byState gives "deleted A1 A2; ready B1".
func byState(messages []Message) string {
	var parts []string
	for _, state := range []State{Expired, Pinned, Kept, Deleted, Delivered, Dead, Unacked, Held, Ready} {
		if in := lists.Filter(messages, func(m Message) bool { return m.State == state }); len(in) > 0 {
			labels := lists.Map(in, func(m Message) string { return string(m.Label) })
			parts = append(parts, string(state)+" "+strings.Join(labels, " "))
		}
	}
	return cmp.Or(strings.Join(parts, "; "), "empty")
}
