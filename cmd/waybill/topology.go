package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"waybill/client"
	"waybill/internal/yamlfile"
)

// topology is the file that apply reads. Its items have the fields of the HTTP API.
type topology struct {
	Topics        []client.Topic        `yaml:"topics"`
	Subscriptions []client.Subscription `yaml:"subscriptions"`

	file *yamlfile.File
}

func topicField(i int) string        { return fmt.Sprintf("topics[%d]", i) }
func subscriptionField(i int) string { return fmt.Sprintf("subscriptions[%d]", i) }

func readTopology(name string, r io.Reader) (t *topology, err error) {
	t = &topology{}
	if t.file, err = yamlfile.Decode(name, r, t); err != nil {
		return nil, err
	}
	if len(t.Topics)+len(t.Subscriptions) == 0 {
		return nil, fmt.Errorf("%s declares no topics and no subscriptions", name)
	}
	var errs []error
	topics, subscriptions := map[string]bool{}, map[string]bool{}
	for i, topic := range t.Topics {
		errs = append(errs, t.checkName(topicField(i), topic.Name, topics))
	}
	for i, sub := range t.Subscriptions {
		errs = append(errs, t.checkName(subscriptionField(i), sub.Name, subscriptions))
		if sub.Push != nil {
			errs = append(errs, t.expandPush(subscriptionField(i)+".push", sub.Push))
		}
		if sub.Start != "" {
			if err := (*point)(&t.Subscriptions[i].Start).Set(sub.Start); err != nil {
				errs = append(errs, t.file.At(subscriptionField(i)+".start", err))
			}
		}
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

// expandPush replaces ${NAME} in the fields that may hold a secret, so the file need not.
func (t *topology) expandPush(field string, push *client.Push) error {
	var errs []error
	expand := func(name, text string) string {
		return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
			value := os.ExpandEnv(reference)
			if value == "" {
				errs = append(errs, t.file.At(field+"."+name, fmt.Errorf("the variable %s is not set", reference)))
			}
			return value
		})
	}
	push.URL = expand("url", push.URL)
	push.Secret = expand("secret", push.Secret)
	push.PreviousSecret = expand("previous_secret", push.PreviousSecret)
	for name, value := range push.Headers {
		push.Headers[name] = expand("headers."+name, value)
	}
	return errors.Join(errs...)
}
