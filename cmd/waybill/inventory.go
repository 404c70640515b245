package main

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/bridge"
	"waybill/internal/observe/alert"
)

// inventory is what a server has of all that a topology file can name, each list by name.
type inventory struct {
	topics        []client.Topic
	subscriptions []client.Subscription
	sources       []client.Source
	// namespaces and users are those that the caller may see.
	namespaces []client.Namespace
	users      []client.User
	// namespace is the one that the command works in.
	namespace string
	// firstRelease says that the server has no stored users or quotas, and does not tell what a door made.
	firstRelease bool
	// notAdmin says that the caller lacks that role, and so may have been shown only a part.
	notAdmin bool
}

func takeInventory(ctx context.Context, c *client.Client) (*inventory, error) {
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	in := &inventory{namespace: status.Namespace}
	if in.topics, err = c.Topics(ctx); err != nil {
		return nil, err
	}
	if in.subscriptions, err = c.Subscriptions(ctx); err != nil {
		return nil, err
	}
	if in.sources, err = c.Sources(ctx); unlessForbidden(err) != nil {
		return nil, err
	}
	if in.namespaces, err = c.Namespaces(ctx); client.IsNotFound(err) {
		in.firstRelease = true
		return in, nil
	} else if unlessForbidden(err) != nil {
		return nil, err
	}
	in.users, err = c.Users(ctx)
	in.notAdmin = client.StatusOf(err) == http.StatusForbidden
	in.users = slices.DeleteFunc(in.users, func(u client.User) bool { return u.FromSettings })
	return in, unlessForbidden(err)
}

func unlessForbidden(err error) error {
	if client.StatusOf(err) == http.StatusForbidden {
		return nil
	}
	return err
}

// itemID names a topic, a subscription, a source, a namespace or a user.
type itemID struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func (id itemID) String() string { return id.Kind + " " + id.Name }

func topicID(name string) itemID        { return itemID{"topic", name} }
func subscriptionID(name string) itemID { return itemID{"subscription", name} }

// theServer is the maker of the server's own topics.
const theServer = "server"

func makerOfTopic(t *client.Topic) string {
	if t.Name == alert.Topic || t.Name == bridge.SetAsideTopic {
		return theServer
	}
	return t.MadeBy
}

// needsOf lists what settings draw events from or send them to.
func needsOf(settings any) (needs []itemID) {
	bound := func(bindings []client.Binding) {
		for _, b := range bindings {
			needs = append(needs, topicID(b.Topic))
		}
	}
	switch s := settings.(type) {
	case *client.Topic:
		bound(s.Bindings)
		needs = append(needs, topicID(s.Alternate))
	case *client.Source:
		needs = append(needs, topicID(s.Topic))
	case *client.Subscription:
		bound(s.Bindings)
		if f := s.Forward; f != nil {
			needs = append(needs, topicID(f.Topic), subscriptionID(f.Subscription))
			if f.Topic == "" && f.Subscription == "" && f.Type != nil {
				needs = append(needs, subscriptionID(*f.Type))
			}
		}
	}
	return slices.DeleteFunc(needs, func(id itemID) bool { return id.Name == "" })
}

// doorOf gives the door of a setting such as kafka.max.message.bytes.
func doorOf(setting string) string {
	door, _, _ := strings.Cut(setting, ".")
	return door
}

func hasNoRights(u *client.User) bool { return len(u.Roles)+len(u.Grants) == 0 }
