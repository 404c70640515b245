package main

import (
	"errors"
	"fmt"
	"io"

	"waybill/client"
	"waybill/internal/text/yamlfile"
)

// topology is the file that apply reads. Its items have the fields of the HTTP API.
type topology struct {
	Topics        []client.Topic        `json:"topics"`
	Subscriptions []client.Subscription `json:"subscriptions,omitempty"`
	Sources       []client.Source       `json:"sources,omitempty"`
	Namespaces    []declaredNamespace   `json:"namespaces,omitempty"`
	Users         []client.User         `json:"users,omitempty"`

	file *yamlfile.File
	// stored holds the present bindings of the subscriptions that have SNS subscriptions.
	stored map[string][]client.Binding
}

// items lists topics first, and sources last, so that their first events find the subscriptions there.
func (t *topology) items() (items []change) {
	field := func(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }
	for i, topic := range t.Topics {
		items = append(items, change{Kind: "topic", Name: topic.Name, field: field("topics", i), settings: &t.Topics[i], bindings: topic.Bindings})
	}
	for i, sub := range t.Subscriptions {
		items = append(items, change{Kind: "subscription", Name: sub.Name, field: field("subscriptions", i), settings: &t.Subscriptions[i], bindings: sub.Bindings})
	}
	for i, source := range t.Sources {
		items = append(items, change{Kind: "source", Name: source.Name, field: field("sources", i), settings: &t.Sources[i], topic: source.Topic})
	}
	for i, n := range t.Namespaces {
		items = append(items, change{Kind: "namespace", Name: n.Name, field: field("namespaces", i), settings: &t.Namespaces[i]})
	}
	for i, user := range t.Users {
		items = append(items, change{Kind: "user", Name: user.Name, field: field("users", i), settings: &t.Users[i]})
	}
	return items
}

func readTopology(name string, r io.Reader) (t *topology, err error) {
	t = &topology{}
	if t.file, err = yamlfile.Decode(name, r, t); err != nil {
		return nil, err
	}
	// Only "topics: []" declares nothing on purpose. A file that has lost its content must not prune everything.
	if len(t.items()) == 0 && t.Topics == nil {
		return nil, fmt.Errorf("%s declares no topics, subscriptions or sources", name)
	}
	var errs []error
	seen := map[[2]string]bool{}
	for _, item := range t.items() {
		id := [2]string{item.Kind, item.Name}
		if item.Name == "" {
			errs = append(errs, t.file.At(item.field+".name", errors.New("a name is required")))
		} else if seen[id] {
			errs = append(errs, t.file.At(item.field+".name", fmt.Errorf("%q is declared twice", item.Name)))
		}
		seen[id] = true
		errs = append(errs, t.expand(item))
		if sub, ok := item.settings.(*client.Subscription); ok && sub.Start != "" {
			if err := (*point)(&sub.Start).Set(sub.Start); err != nil {
				errs = append(errs, t.file.At(item.field+".start", err))
			}
		}
	}
	return t, errors.Join(errs...)
}
