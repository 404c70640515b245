package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/base/lists"
)

// The actions of a client.Plan.
const (
	planCreate = "create"
	planUpdate = "update"
	planNone   = "none"
)

// change is what apply does to one item of the file.
type change struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	client.Plan
	// Secret is a new user's, if the server has made it.
	Secret string `json:"secret,omitempty"`

	// field is the item's place in the file, and settings points to a client.Topic, Subscription or Source.
	field    string
	settings any
	// bindings and a source's topic name the topics that the item needs.
	bindings []client.Binding
	topic    string
}

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Make topics, subscriptions, sources and users match a YAML file",
		Long: `Make topics, subscriptions, sources and users match a YAML file. The whole file is checked before
anything changes. A setting that an item leaves out takes its default, but a secret, fair_by, a filter,
a push's transform, tls or oauth2, or a setting of compaction is kept unless the file gives null for
it. Filters and transforms are tried on recent events. Nothing is deleted without --prune.

With --prune, the topics, subscriptions and sources that the file does not name are deleted once it has
been applied, and so are users if it lists any. It shows what that loses, and asks first. It spares what
a door or the server made, what is used by something that stays, admins and namespaces.`,
		Example: "  waybill apply -f topology.yaml --dry-run\n  waybill apply -f topology.yaml --prune",
	}
	path := cmd.Flags().StringP("file", "f", "", "topology `file`, or - for standard input")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would change")
	prune := addPruner(cmd)
	return remote(cmd, func(ctx context.Context, s *session, _ []string) error {
		if *path == "" {
			return misuse("name the topology with -f FILE")
		}
		if err := prune.checkFlags(); err != nil {
			return err
		}
		input, name, err := openInput(cmd, *path)
		if err != nil {
			return err
		}
		defer input.Close()
		t, err := interruptibly(ctx, func() (*topology, error) { return readTopology(name, input) })
		if err != nil {
			return err
		}
		changes, err := t.plan(ctx, s.client)
		if err != nil {
			return err
		}
		if err := prune.prepare(ctx, s.client, t, *dryRun); err != nil {
			return err
		}
		var pruneErr error
		if !*dryRun {
			if err := t.apply(ctx, s.client, changes); err != nil {
				return errors.Join(err, showNewSecrets(s.output, changes))
			}
			pruneErr = prune.delete(ctx, s.client, t)
		}
		result := map[string]any{"changes": changes, "dry_run": *dryRun}
		if prune.enabled {
			result["pruned"], result["spared"] = prune.deletions, prune.spared
		}
		// What was done is shown even if pruning stopped, since a new user's secret is shown only now.
		return errors.Join(pruneErr, s.show(result, func() {
			printChanges(s.output, changes, *dryRun)
			if *dryRun {
				prune.print(s.output, "would delete")
			} else {
				prune.print(s.output, "not deleted")
			}
		}))
	})
}

// plan asks the server about every item, and reports all that it refuses.
func (t *topology) plan(ctx context.Context, c *client.Client) ([]change, error) {
	if err := t.refuseFirstUser(ctx, c); err != nil {
		return nil, err
	}
	if err := t.findSNSBindings(ctx, c); err != nil {
		return nil, err
	}
	existing, err := c.Topics(ctx)
	if err != nil {
		return nil, err
	}
	topics := map[string]bool{}
	for _, topic := range append(existing, t.Topics...) {
		topics[topic.Name] = true
	}

	changes := t.items()
	var refusals []error
	needTopic := func(field, name string) {
		if !topics[name] {
			refusals = append(refusals, t.file.At(field, fmt.Errorf("topic %q is neither in this file nor on the server", name)))
		}
	}
	for i := range changes {
		next := &changes[i]
		for i, b := range next.bindings {
			needTopic(fmt.Sprintf("%s.bindings[%d].topic", next.field, i), b.Topic)
		}
		if next.topic != "" {
			needTopic(next.field+".topic", next.topic)
		}
		if err := t.send(ctx, c, http.MethodPost, *next, "/plan", &next.Plan); isAboutTheItem(err) {
			refusals = append(refusals, t.file.Within(next.field, err))
		} else if err != nil {
			return nil, err
		}
	}
	t.foresee(changes)
	warnOfLookalikes(changes)
	return changes, errors.Join(refusals...)
}

// send sends an item with the nulls that the file gives it, for which the client's types have no room.
func (t *topology) send(ctx context.Context, c *client.Client, method string, item change, suffix string, answer any) error {
	body, err := fieldsOf(item.settings)
	if err != nil {
		return err
	}
	for _, path := range t.file.Nulls(item.field) {
		setNull(body, path)
	}
	t.keepSNSBindings(item, body)
	return c.Do(ctx, method, client.Path("v1", item.Kind+"s", item.Name)+suffix, body, answer)
}

// setNull marks a field, such as push.secret or bindings[0].filter, as one to remove. Within any other
// list, or where what holds the field is itself left out, null means no more than the default.
func setNull(object map[string]any, path string) {
	name, rest, nested := strings.Cut(path, ".")
	child, isObject := object[name].(map[string]any)
	bindings, _ := object["bindings"].([]any)
	var index int
	_, notBinding := fmt.Sscanf(name, "bindings[%d]", &index)
	switch {
	case notBinding == nil && rest == "filter" && index < len(bindings):
		bindings[index].(map[string]any)[rest] = nil
	case !nested:
		object[name] = nil
	case name == "headers":
		// The headers that are given replace all those stored, and a header's name may hold a dot.
		delete(child, rest)
	case isObject:
		setNull(child, rest)
	}
}

// isAboutTheItem tells a refusal of what was sent from one of the caller, or a failure of the server.
func isAboutTheItem(err error) bool {
	switch client.StatusOf(err) {
	case http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

func (t *topology) apply(ctx context.Context, c *client.Client, changes []change) error {
	stopped := func(field string, err error) error {
		return fmt.Errorf("%w\nThe items before it were applied; run apply again once this is put right", t.file.Within(field, err))
	}
	// Someone may have subscribed while a question waited for its answer.
	if err := t.findSNSBindings(ctx, c); err != nil {
		return err
	}
	// A quota may have to rise before the rest fits.
	for _, change := range changes {
		if change.Kind == "namespace" && change.Action != planNone {
			if err := t.send(ctx, c, http.MethodPut, change, "", nil); err != nil {
				return stopped(change.field, err)
			}
		}
	}
	// Topics may be bound to each other, in any order and in circles, so all exist before any is bound.
	for i, topic := range t.Topics {
		if changes[i].Action == planCreate {
			topic.Bindings, topic.Collect = nil, false
			if _, err := c.PutTopic(ctx, topic); err != nil {
				return stopped(changes[i].field, err)
			}
		}
	}
	for i, change := range changes {
		done := i < len(t.Topics) && change.Action == planCreate && len(t.Topics[i].Bindings) == 0 && !t.Topics[i].Collect
		if change.Action == planNone || done || change.Kind == "namespace" {
			continue
		}
		var answer struct{ Secret string }
		if err := t.send(ctx, c, http.MethodPut, change, "", &answer); err != nil {
			return stopped(change.field, err)
		}
		changes[i].Secret = answer.Secret
	}
	return nil
}

// showNewSecrets is for an apply that has stopped. The next would find those users there, and could not show their secrets.
func showNewSecrets(out *output, changes []change) error {
	made := lists.Filter(changes, func(c change) bool { return c.Secret != "" })
	if len(made) == 0 {
		return nil
	}
	return out.show(map[string]any{"changes": made, "dry_run": false}, func() { printChanges(out, made, false) })
}

func printChanges(out *output, changes []change, dryRun bool) {
	verbs := map[string]string{planCreate: "created", planUpdate: "updated", planNone: "unchanged"}
	if dryRun {
		verbs[planCreate], verbs[planUpdate] = "would create", "would update"
	}
	rows := out.table()
	for _, c := range changes {
		outcome := verbs[c.Action]
		if c.Action == planUpdate {
			outcome += ": " + strings.Join(c.Fields, ", ")
		}
		rows.row(c.Kind, c.Name, outcome)
	}
	out.endTable()
	for _, c := range changes {
		for _, trial := range c.Trials {
			if dryRun || c.Action != planNone {
				out.linef("%s %s: %s", c.Kind, c.Name, printable(admin.DescribeTrial(trial)))
			}
		}
		printSecret(out, c.Name, c.Secret)
		printWarnings(c.Kind+" "+c.Name+": ", c.Warnings)
	}
}
