package main

import (
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// asItLooks undoes what an editor can do to a name without showing it.
func asItLooks(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		return r
	}, norm.NFC.String(name))
}

func warnOfLookalikes(changes []change) {
	for i, c := range changes {
		if c.Action == planCreate && asItLooks(c.Name) != c.Name {
			changes[i].Warnings = append(c.Warnings,
				fmt.Sprintf("name: %+q has an unusual space or an accent that is a character of its own, so it is not the name that it looks like", c.Name))
		}
	}
}
