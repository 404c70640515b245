package jsoncheck_test

import (
	"testing"

	"waybill/internal/door/common/jsoncheck"
)

func TestValuesAreCountedAtAnyDepthAndNotInStrings(t *testing.T) {
	for text, want := range map[string]bool{
		`[1,2,3]`:      false,
		`[1,2,3,4]`:    true,
		`[[[[0]]]]`:    true,
		`[",,,,"]`:     false,
		`["\",,,,"]`:   false,
		`["\\",1,2,3]`: true,
	} {
		if _, got := jsoncheck.TooManyValues([]byte(text), 3); got != want {
			t.Errorf("%s has too many values: %t, want %t", text, got, want)
		}
	}
}

func TestHalfCharactersAreFound(t *testing.T) {
	for text, want := range map[string]string{
		`"\ud83d\ude00 \u00e9"`: "",
		`"\\ud83d"`:             "",
		`"\ud8`:                 "",
		`"\`:                    "",
		`"\ud83d`:               `\ud83d`,
		`"\ude00\ud83d"`:        `\ude00\ud83d"`,
		`"\ud83d\ude00\ud83dx"`: `\ud83dx"`,
	} {
		if got := jsoncheck.FromHalfCharacter([]byte(text)); string(got) != want {
			t.Errorf("in %s, found %q, want %q", text, got, want)
		}
	}
}
