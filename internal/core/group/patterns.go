package group

import (
	"fmt"
	"regexp"
	"regexp/syntax"
)

// Limits on regular expressions. Matching takes time in proportion to an expression's size once its
// repeats are written out, which a short one can make very large.
const (
	MaxPatterns     = 32 // different ones in a group
	MaxPatternBytes = 4096
	maxPatternSize  = 2 * MaxPatternBytes
)

// patterns holds regular expressions by their text. Each matches whole names only.
type patterns map[string]*regexp.Regexp

func compilePattern(text string) (*regexp.Regexp, error) {
	if len(text) > MaxPatternBytes {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrPattern, len(text), MaxPatternBytes)
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrPattern, err)
	}
	if writtenOutSize(parsed) > maxPatternSize {
		return nil, fmt.Errorf("%w: with its repeats written out it has more than %d parts", ErrPattern, maxPatternSize)
	}
	compiled, err := regexp.Compile(`\A(?:` + text + `)\z`)
	if err != nil {
		// The text ends within \Q, which took the anchor for a literal.
		compiled, err = regexp.Compile(`\A(?:` + text + `\E)\z`)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrPattern, err)
	}
	return compiled, nil
}

func writtenOutSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += writtenOutSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return min(size, maxPatternSize+1)
}

// restore adds an expression that was checked when its member gave it.
func (p patterns) restore(text string) {
	if text != "" && p[text] == nil {
		if compiled, err := compilePattern(text); err == nil {
			p[text] = compiled
		}
	}
}
