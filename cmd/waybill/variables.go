package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"

	"waybill/client"
)

// literalDollar stands for a $. Doubling would not do, because $${NAME} is a $ and a variable.
const literalDollar = "${$}"

var variableReference = regexp.MustCompile(`\$\{(\w+|\$)\}`)

// escapeVariables returns what expand turns back into text.
func escapeVariables(text string) string {
	return variableReference.ReplaceAllStringFunc(text, func(reference string) string { return literalDollar + reference[1:] })
}

// expand replaces each ${NAME} in an item, so that the file need hold no secret.
func (t *topology) expand(item change) error {
	var errs []error
	rewriteExpandable(item.settings, func(path, text string) string {
		return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
			if reference == literalDollar {
				return "$"
			}
			value := os.ExpandEnv(reference)
			if value == "" {
				errs = append(errs, t.file.At(item.field+path, fmt.Errorf("the variable %s is not set", reference)))
			}
			return value
		})
	})
	return errors.Join(errs...)
}

// rewriteExpandable visits the texts in which variables are read: a user's secret, and settings that
// reach another system. A path is like .push.secret.
func rewriteExpandable(settings any, rewrite func(path, text string) string) {
	switch s := settings.(type) {
	case *client.User:
		s.Secret = rewrite(".secret", s.Secret)
	case *client.Source:
		rewriteTexts("", reflect.ValueOf(s), rewrite)
	case *client.Subscription:
		rewriteTexts(".push", reflect.ValueOf(s.Push), rewrite)
	}
}

func rewriteTexts(path string, settings reflect.Value, rewrite func(path, text string) string) {
	switch settings.Kind() {
	case reflect.Pointer:
		rewriteTexts(path, settings.Elem(), rewrite)
	case reflect.Struct:
		for i := range settings.NumField() {
			if name, _, _ := strings.Cut(settings.Type().Field(i).Tag.Get("json"), ","); name != "" && name != "name" {
				rewriteTexts(path+"."+name, settings.Field(i), rewrite)
			}
		}
	case reflect.Slice:
		for i := range settings.Len() {
			rewriteTexts(fmt.Sprintf("%s[%d]", path, i), settings.Index(i), rewrite)
		}
	case reflect.Map:
		for _, name := range settings.MapKeys() {
			value := reflect.New(settings.Type().Elem()).Elem()
			value.Set(settings.MapIndex(name))
			rewriteTexts(path+"."+name.String(), value, rewrite)
			settings.SetMapIndex(name, value)
		}
	case reflect.String:
		settings.SetString(rewrite(path, settings.String()))
	}
}
