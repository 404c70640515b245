package main

import (
	"errors"
	"strings"
	"testing"
)

func TestEachProblemOfAnErasureHasItsOwnLine(t *testing.T) {
	var printed strings.Builder
	printProblem(&printed, errors.Join(errors.New("one"), errors.New("two\x1b")).Error())
	if want := "It failed and will be tried again: one\nIt failed and will be tried again: two\\x1b\n"; printed.String() != want {
		t.Errorf("printed %q, want %q", &printed, want)
	}
}
