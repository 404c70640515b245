package units

import (
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

var english = message.NewPrinter(language.English)

// Number groups the digits of any integer.
func Number(n any) string { return english.Sprintf("%d", n) }

// Plural gives "1 event" or "2,000 events".
func Plural(n any, noun string) string {
	digits := Number(n)
	if digits == "1" {
		return "1 " + noun
	}
	return digits + " " + noun + "s"
}

// Rate has a decimal only where it matters.
func Rate(perSecond float64) string {
	switch {
	case perSecond == 0:
		return "0"
	case perSecond < 10:
		return english.Sprintf("%.1f", perSecond)
	}
	return english.Sprintf("%.0f", perSecond)
}
