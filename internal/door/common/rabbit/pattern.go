package rabbit

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

const (
	maxPatternBytes = 4096
	// maxPatternSteps bounds a pattern once its counted repeats are written out.
	maxPatternSteps = 10_000
)

// pattern is a policy's regular expression. Go's package matches in linear time and so has no
// look-ahead, but policies often begin with one, as in ^(?!amq\.).*. Each look-ahead that follows
// a leading ^ is therefore matched as an expression of its own.
type pattern struct {
	conditions []condition
	steps      int
}

type condition struct {
	*regexp.Regexp
	mustMatch bool
}

func (p *pattern) matches(name string) bool {
	return !slices.ContainsFunc(p.conditions, func(c condition) bool { return c.MatchString(name) != c.mustMatch })
}

func compilePattern(text string) (*pattern, error) {
	if len(text) > maxPatternBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxPatternBytes)
	}
	p := &pattern{}
	for strings.HasPrefix(text, "^(?!") || strings.HasPrefix(text, "^(?=") {
		inside, rest := text[len("^(?!"):], ""
		if end := indexOutsideGroups(inside, ')'); end >= 0 {
			inside, rest = inside[:end], inside[end+1:]
		} else {
			return nil, errors.New("a look-ahead has no closing )")
		}
		if strings.IndexAny(rest, "*+?{") == 0 || indexOutsideGroups(rest, '|') >= 0 {
			return nil, errors.New("a look-ahead cannot be repeated, or be in one of several alternatives")
		}
		if err := p.add("^(?:"+inside+")", text[3] == '='); err != nil {
			return nil, err
		}
		text = "^" + rest
	}
	return p, p.add(text, true)
}

func (p *pattern) add(expression string, mustMatch bool) error {
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		if strings.Contains(expression, "(?!") || strings.Contains(expression, "(?=") {
			return fmt.Errorf("%w; a look-ahead works only straight after a leading ^", err)
		}
		return err
	}
	if p.steps += stepsOf(parsed); p.steps > maxPatternSteps {
		return fmt.Errorf("with its repeats written out, it passes the limit of %d steps", maxPatternSteps)
	}
	compiled, err := regexp.Compile(expression)
	p.conditions = append(p.conditions, condition{compiled, mustMatch})
	return err
}

// stepsOf is about the size of the compiled expression. The parser keeps nested counts within 1,000.
func stepsOf(e *syntax.Regexp) int {
	steps := 1 + len(e.Rune)
	for _, sub := range e.Sub {
		steps += stepsOf(sub)
	}
	return steps * max(1, e.Min, e.Max)
}

// indexOutsideGroups finds a character that is not escaped, in brackets or in parentheses, or gives -1.
func indexOutsideGroups(expression string, wanted byte) int {
	depth, inClass := 0, false
	for i := 0; i < len(expression); i++ {
		switch c := expression[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == wanted && depth == 0:
			return i
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return -1
}
