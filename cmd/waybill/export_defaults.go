package main

import (
	"reflect"
	"slices"

	"waybill/client"
	"waybill/internal/admin/settings"
	"waybill/internal/bridge"
	"waybill/internal/broker/catalog"
)

// declaredTopic is the least that a file must say to get a topic's settings.
func declaredTopic(t client.Topic) client.Topic {
	defaults := catalog.NewTopic("")
	if t.Compact != nil && *t.Compact {
		defaults.Retention.Age = catalog.Forever
	}
	clearReadOnly(&t)
	clearDefaults(reflect.ValueOf(&t).Elem(), reflect.ValueOf(settings.Topics.Shape(defaults)))
	return t
}

// ownTopic is declaredTopic of one that the server has just made for itself.
func ownTopic(name string) client.Topic {
	t := client.Topic{Name: name}
	if name == bridge.SetAsideTopic {
		t.Retention = new(client.Forever)
	}
	return t
}

// declaredSubscription is declaredTopic for a subscription.
func declaredSubscription(s client.Subscription) client.Subscription {
	defaults := catalog.NewSubscription("")
	clearReadOnly(&s)
	s.Bindings = slices.DeleteFunc(slices.Clone(s.Bindings), isSNS)
	clearDefaults(reflect.ValueOf(&s).Elem(), reflect.ValueOf(settings.Subscriptions.Shape(defaults)))
	if s.Push != nil {
		defaults.Push = &catalog.Push{}
		s.Push = new(*s.Push)
		clearDefaults(reflect.ValueOf(s.Push).Elem(), reflect.ValueOf(*settings.Subscriptions.Shape(defaults).Push))
	}
	return s
}

func declareNamespace(n client.Namespace) declaredNamespace {
	declared := declaredNamespace{Name: n.Name}
	q := &declared.Quota
	q.PublishBytesPerSecond, q.StoredBytes = (*byteCount)(n.Quota.PublishBytesPerSecond), (*byteCount)(n.Quota.StoredBytes)
	q.Connections, q.Topics, q.Subscriptions = n.Quota.Connections, n.Quota.Topics, n.Quota.Subscriptions
	return declared
}

// clearReadOnly leaves an item's name and its settings.
func clearReadOnly(item any) {
	v := reflect.ValueOf(item).Elem()
	for i := range v.NumField() {
		if field := v.Type().Field(i); field.Tag.Get("readOnly") == "true" && field.Name != "Name" {
			v.Field(i).SetZero()
		}
	}
}

func clearDefaults(v, defaults reflect.Value) {
	for i := range v.NumField() {
		switch field := v.Field(i); {
		case reflect.DeepEqual(field.Interface(), defaults.Field(i).Interface()), field.Kind() == reflect.Slice && field.Len() == 0:
			field.SetZero()
		case field.Kind() == reflect.Struct:
			clearDefaults(field, defaults.Field(i))
		}
	}
}
