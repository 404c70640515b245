package audit

import "waybill/internal/broker/groups"

// Reset moves a group's offsets.
const Reset Verb = "reset"

// OnGroup is an action that concerns a group.
func OnGroup(verb Verb, group string) Action { return On(verb, "group", group) }

// GroupReset is the action of a reset.
func GroupReset(group string, reset groups.Reset) Action {
	action := OnGroup(Reset, group)
	action.Detail = reset.String()
	return action
}
