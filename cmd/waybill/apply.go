package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"waybill/client"
)

func init() { addCommand(groupDefine, newApplyCommand) }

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

	field string
	put   func() error
}

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Make topics, subscriptions and sources match a YAML file",
		Long: `Make topics, subscriptions and sources match a YAML file. The whole file is checked before
anything changes. A setting that an item leaves out takes its default. Nothing is ever deleted.`,
		Example: "  waybill apply -f topology.yaml --dry-run",
	}
	path := cmd.Flags().StringP("file", "f", "", "topology `file`, or - for standard input")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would change")
	return remote(cmd, func(ctx context.Context, s *session, _ []string) error {
		if *path == "" {
			return misuse("name the topology with -f FILE")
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
		if !*dryRun {
			if err := t.apply(ctx, s.client, changes); err != nil {
				return err
			}
		}
		return s.show(map[string]any{"changes": changes, "dry_run": *dryRun}, func() { printChanges(s.output, changes, *dryRun) })
	})
}

// openInput opens a file, or standard input for "-".
func openInput(cmd *cobra.Command, path string) (_ io.ReadCloser, name string, err error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), "standard input", nil
	}
	file, err := os.Open(path)
	return file, path, err
}

// plan asks the server about every item, and reports all that it refuses.
func (t *topology) plan(ctx context.Context, c *client.Client) ([]change, error) {
	existing, err := c.Topics(ctx)
	if err != nil {
		return nil, err
	}
	topics := map[string]bool{}
	for _, topic := range append(existing, t.Topics...) {
		topics[topic.Name] = true
	}

	var changes []change
	var refusals []error
	needTopic := func(field, name string) {
		if !topics[name] {
			refusals = append(refusals, t.file.At(field, fmt.Errorf("topic %q is neither in this file nor on the server", name)))
		}
	}
	add := func(next change, bindings []client.Binding, err error) error {
		for i, b := range bindings {
			needTopic(fmt.Sprintf("%s.bindings[%d].topic", next.field, i), b.Topic)
		}
		if changes = append(changes, next); isAboutTheItem(err) {
			refusals, err = append(refusals, t.file.Within(next.field, err)), nil
		}
		return err
	}
	for i, topic := range t.Topics {
		plan, err := c.PlanTopic(ctx, topic)
		put := func() error { _, err := c.PutTopic(ctx, topic); return err }
		if err := add(change{"topic", topic.Name, plan, topicField(i), put}, topic.Bindings, err); err != nil {
			return nil, err
		}
	}
	for i, sub := range t.Subscriptions {
		plan, err := c.PlanSubscription(ctx, sub)
		put := func() error { _, err := c.PutSubscription(ctx, sub); return err }
		if err := add(change{"subscription", sub.Name, plan, subscriptionField(i), put}, sub.Bindings, err); err != nil {
			return nil, err
		}
	}
	// Sources come last, so that their first events find the subscriptions there.
	for i, source := range t.Sources {
		plan, err := c.PlanSource(ctx, source)
		put := func() error { _, err := c.PutSource(ctx, source); return err }
		if source.Topic != "" {
			needTopic(sourceField(i)+".topic", source.Topic)
		}
		if err := add(change{"source", source.Name, plan, sourceField(i), put}, nil, err); err != nil {
			return nil, err
		}
	}
	return changes, errors.Join(refusals...)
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
		if change.Action == planNone || done {
			continue
		}
		if err := change.put(); err != nil {
			return stopped(change.field, err)
		}
	}
	return nil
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
	rows.print()
}
