package dashboard

import (
	"fmt"
	"slices"
	"strconv"

	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
	"waybill/internal/show/lab"
)

type labPage struct {
	*lab.Snapshot
	Scenarios []lab.Scenario
	// Guide is nil in free play.
	Guide *labGuide
	// Undo is the moves without the last.
	Undo string
	// Next is the half of a round that Play does now, or empty once there is nothing to play.
	Next     lab.Move
	Controls []labControls
	Lanes    []labLane
}

type labGuide struct {
	lab.Scenario
	Beat           int
	Say            string
	Previous, Then string
	// Last says that Then opens another scenario.
	Last bool
}

// labControls is a labelled row of buttons.
type labControls struct {
	Label   string
	Buttons []labButton
}

type labButton struct {
	Move            lab.Move
	Label           string
	Enabled         bool
	Toggle, Pressed bool
}

type labLane struct {
	lab.LaneView
	Summary string
	Logs    [][]labCell
}

// labCell is one offset of a partition. The last has no event: it is where the next will go.
type labCell struct {
	lab.Message
	// Readers are the groups whose committed offset this is.
	Readers []string
}

var laneSummaries = map[lab.Kind]string{
	lab.Queue:   "A copy for each service, deleted on ack.",
	lab.Log:     "One copy, and an offset for each group.",
	lab.Waybill: "One copy, and a record for each delivery.",
}

// loadLab never touches the visitor's namespace: each run has one of its own.
func loadLab(v *Visit) (any, error) {
	page := &labPage{Scenarios: lab.Scenarios}
	moves, err := lab.ParseMoves(v.Param("moves") + "." + v.Param("do"))
	if name := v.Param("scenario"); name != "" {
		moves, err = page.guide(name, v.Param("beat"))
	}
	if err != nil {
		return nil, err
	}
	if page.Snapshot, err = lab.Run(v.Ctx, moves); err != nil {
		return nil, err
	}

	page.Undo = moves[:max(0, len(moves)-1)].String()
	for _, half := range []lab.Move{lab.Step, lab.HandOut} {
		if page.Busy() && !page.Stuck && page.Allows(half) {
			page.Next = half
		}
	}
	page.Controls = labControlsFor(page.Snapshot)
	page.Lanes = lists.Map(page.Snapshot.Lanes, func(view lab.LaneView) labLane { return labLane{view, laneSummaries[view.Kind], labLogs(view)} })
	return page, nil
}

func (p *labPage) guide(name, beatText string) (lab.Moves, error) {
	scenario, ok := lab.FindScenario(name)
	if !ok {
		return nil, fmt.Errorf("scenario %q %w", name, errs.ErrNotFound)
	}
	beat, _ := strconv.Atoi(beatText)
	beat = min(max(beat, 1), len(scenario.Beats))
	g := &labGuide{Scenario: scenario, Beat: beat, Say: scenario.Beats[beat-1].Say, Last: beat == len(scenario.Beats)}
	if beat > 1 {
		g.Previous = link("lab", "scenario", name, "beat", strconv.Itoa(beat-1))
	}
	following := 1 + slices.IndexFunc(lab.Scenarios, func(s lab.Scenario) bool { return s.Name == name })
	switch {
	case !g.Last:
		g.Then = link("lab", "scenario", name, "beat", strconv.Itoa(beat+1))
	case following < len(lab.Scenarios):
		g.Then = link("lab", "scenario", lab.Scenarios[following].Name)
	}
	p.Guide = g
	return scenario.Through(beat), nil
}

func labControlsFor(s *lab.Snapshot) []labControls {
	button := func(move lab.Move, label string) labButton {
		return labButton{Move: move, Label: label, Enabled: s.Allows(move)}
	}
	toggle := func(move lab.Move, label string, pressed bool) labButton {
		return labButton{move, label, s.Allows(move), true, pressed}
	}
	rows := []labControls{{"Events", []labButton{
		button(lab.Publish, "Publish "+string(s.Next(lab.Publish))),
		button(lab.PublishC, "Publish "+string(s.Next(lab.PublishC))),
		button(lab.Expire, "Expire the 4 oldest"),
		button(lab.AddService, "Add a service"),
	}}}
	for _, service := range s.Services {
		row := labControls{service.Name, []labButton{button(lab.AddWorker(service.Name), "Add a worker"), button(lab.Replay(service.Name), "Replay")}}
		for i, slow := range service.Slow {
			row.Buttons = append(row.Buttons,
				toggle(lab.Slow(service.Name, i+1), fmt.Sprint("Slow ", i+1), slow), button(lab.Crash(service.Name, i+1), fmt.Sprint("Crash ", i+1)))
		}
		rows = append(rows, row)
	}
	if len(s.Published) == 0 {
		return rows
	}
	failures := labControls{Label: "Fail"}
	for _, label := range s.Published {
		failures.Buttons = append(failures.Buttons, toggle(lab.Fail(string(label)), string(label), slices.Contains(s.Poisoned, label)))
	}
	rows = append(rows, failures)
	if dead := s.DeadLetters(); len(dead) > 0 {
		rows = append(rows, labControls{"Redrive", lists.Map(dead, func(label lab.Label) labButton {
			return button(lab.Redrive(string(label)), string(label))
		})})
	}
	return rows
}

func labLogs(view lab.LaneView) [][]labCell {
	logs := make([][]labCell, len(view.Partitions))
	for i, p := range view.Partitions {
		logs[i] = make([]labCell, len(p.Cells)+1)
		for offset, message := range p.Cells {
			logs[i][offset].Message = message
		}
	}
	for _, service := range view.Services {
		for partition, o := range service.Offsets {
			cell := &logs[partition][o.Offset]
			cell.Readers = append(cell.Readers, service.Name)
		}
	}
	return logs
}
