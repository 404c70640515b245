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

	file *yamlfile.File
}

func topicField(i int) string        { return fmt.Sprintf("topics[%d]", i) }
func subscriptionField(i int) string { return fmt.Sprintf("subscriptions[%d]", i) }
func sourceField(i int) string       { return fmt.Sprintf("sources[%d]", i) }

func readTopology(name string, r io.Reader) (t *topology, err error) {
	t = &topology{}
	if t.file, err = yamlfile.Decode(name, r, t); err != nil {
		return nil, err
	}
	if len(t.Topics)+len(t.Subscriptions)+len(t.Sources) == 0 {
		return nil, fmt.Errorf("%s declares no topics, subscriptions or sources", name)
	}
	var errs []error
	topics, subscriptions, sources := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i, topic := range t.Topics {
		errs = append(errs, t.checkName(topicField(i), topic.Name, topics))
	}
	for i, sub := range t.Subscriptions {
		errs = append(errs, t.checkName(subscriptionField(i), sub.Name, subscriptions))
		errs = append(errs, t.expand(subscriptionField(i)+".push", reflect.ValueOf(sub.Push)))
		if sub.Start != "" {
			if err := (*point)(&t.Subscriptions[i].Start).Set(sub.Start); err != nil {
				errs = append(errs, t.file.At(subscriptionField(i)+".start", err))
			}
		}
	}
	for i, source := range t.Sources {
		errs = append(errs, t.checkName(sourceField(i), source.Name, sources), t.expand(sourceField(i), reflect.ValueOf(&t.Sources[i])))
	}
	return t, errors.Join(errs...)
}

func (t *topology) checkName(item, name string, seen map[string]bool) error {
	switch {
	case name == "":
		return t.file.At(item+".name", errors.New("a name is required"))
	case seen[name]:
		return t.file.At(item+".name", fmt.Errorf("%q is declared twice", name))
	}
	seen[name] = true
	return nil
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
