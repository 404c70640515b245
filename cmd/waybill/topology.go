package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"

	"waybill/client"
	"waybill/internal/text/yamlfile"
)

// topology is the file that apply reads. Its items have the fields of the HTTP API.
type topology struct {
	Topics        []client.Topic        `yaml:"topics"`
	Subscriptions []client.Subscription `yaml:"subscriptions"`
	Sources       []client.Source       `yaml:"sources"`
	Namespaces    []declaredNamespace   `yaml:"namespaces"`
	Users         []client.User         `yaml:"users"`

	file *yamlfile.File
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
	if len(t.items()) == 0 {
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
		switch settings := item.settings.(type) {
		case *client.User:
			errs = append(errs, t.expand(item.field+".secret", reflect.ValueOf(&settings.Secret)))
		case *client.Source:
			errs = append(errs, t.expand(item.field, reflect.ValueOf(settings)))
		case *client.Subscription:
			errs = append(errs, t.expand(item.field+".push", reflect.ValueOf(settings.Push)))
			if settings.Start != "" {
				if err := (*point)(&settings.Start).Set(settings.Start); err != nil {
					errs = append(errs, t.file.At(item.field+".start", err))
				}
			}
		}
	}
	return t, errors.Join(errs...)
}

var variableReference = regexp.MustCompile(`\$\{\w+\}`)

// expand replaces ${NAME} in every text of settings that reach another system, so that the file
// need hold no secret.
func (t *topology) expand(field string, settings reflect.Value) error {
	var errs []error
	switch settings.Kind() {
	case reflect.Pointer:
		return t.expand(field, settings.Elem())
	case reflect.Struct:
		for i := range settings.NumField() {
			if name, _, _ := strings.Cut(settings.Type().Field(i).Tag.Get("json"), ","); name != "" && name != "name" {
				errs = append(errs, t.expand(field+"."+name, settings.Field(i)))
			}
		}
	case reflect.Slice:
		for i := range settings.Len() {
			errs = append(errs, t.expand(fmt.Sprintf("%s[%d]", field, i), settings.Index(i)))
		}
	case reflect.Map:
		for _, name := range settings.MapKeys() {
			value := reflect.New(settings.Type().Elem()).Elem()
			value.Set(settings.MapIndex(name))
			errs = append(errs, t.expand(field+"."+name.String(), value))
			settings.SetMapIndex(name, value)
		}
	case reflect.String:
		settings.SetString(variableReference.ReplaceAllStringFunc(settings.String(), func(reference string) string {
			value := os.ExpandEnv(reference)
			if value == "" {
				errs = append(errs, t.file.At(field, fmt.Errorf("the variable %s is not set", reference)))
			}
			return value
		}))
	}
	return errors.Join(errs...)
}
