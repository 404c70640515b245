package rabbitapi

import (
	"cmp"
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"waybill/internal/access/auth"
)

// This file turns the regular expressions of RabbitMQ's permissions into globs, and back.

const (
	everything, nothing = ".*", "^$"
	// maxAlternatives bounds the globs of one expression.
	maxAlternatives = 100
	// No name has a control character, so these can stand for what is not text while globs are put together.
	markStart, markEnd, markStar = "\x00", "\x01", "\x02"
)

var errNoGlob = errors.New("a grant can hold only text, alternatives, '.' and '.*', anchored at either end")

// globsOf returns the globs that match the same names. As in RabbitMQ, an expression matches any part of
// a name unless it is anchored, and the empty one matches nothing.
func globsOf(expression string) (globs []string, _ error) {
	parsed, err := syntax.Parse(cmp.Or(expression, nothing), syntax.Perl)
	if err != nil {
		return nil, err
	}
	alternatives, err := expand(parsed)
	if err != nil {
		return nil, err
	}
	for _, glob := range alternatives {
		glob = markStar + glob + markStar
		glob = strings.TrimSuffix(strings.TrimPrefix(glob, markStar+markStart), markEnd+markStar)
		if strings.ContainsAny(glob, markStart+markEnd) {
			return nil, errNoGlob
		}
		for strings.Contains(glob, markStar+markStar) {
			glob = strings.ReplaceAll(glob, markStar+markStar, markStar)
		}
		if glob = strings.ReplaceAll(glob, markStar, "*"); glob != "" {
			globs = append(globs, glob)
		}
	}
	return simplest(globs), nil
}

func simplest(globs []string) []string {
	if slices.Contains(globs, "*") {
		return []string{"*"}
	}
	slices.Sort(globs)
	return slices.Compact(globs)
}

func expand(re *syntax.Regexp) (all []string, _ error) {
	isAny := func(re *syntax.Regexp) bool { return re.Op == syntax.OpAnyChar || re.Op == syntax.OpAnyCharNotNL }
	switch {
	case re.Op == syntax.OpEmptyMatch:
		return []string{""}, nil
	case re.Op == syntax.OpBeginText:
		return []string{markStart}, nil
	case re.Op == syntax.OpEndText:
		return []string{markEnd}, nil
	case isAny(re):
		return []string{"?"}, nil
	case re.Op == syntax.OpStar && isAny(re.Sub[0]):
		return []string{markStar}, nil
	case re.Op == syntax.OpPlus && isAny(re.Sub[0]):
		return []string{"?" + markStar}, nil
	case re.Op == syntax.OpLiteral && re.Flags&syntax.FoldCase == 0 && !slices.ContainsFunc(re.Rune, unicode.IsControl):
		return []string{auth.Literal(string(re.Rune))}, nil
	case re.Op == syntax.OpCharClass:
		return expandClass(re.Rune)
	case re.Op == syntax.OpConcat, re.Op == syntax.OpQuest:
		all = []string{""}
	case re.Op != syntax.OpAlternate && re.Op != syntax.OpCapture:
		return nil, errNoGlob
	}
	for _, sub := range re.Sub {
		parts, err := expand(sub)
		if err != nil {
			return nil, err
		}
		if re.Op == syntax.OpConcat {
			all = joinEach(all, parts)
		} else {
			all = append(all, parts...)
		}
		if len(all) > maxAlternatives {
			return nil, errNoGlob
		}
	}
	return all, nil
}

func joinEach(starts, ends []string) (all []string) {
	for _, start := range starts {
		for _, end := range ends {
			all = append(all, start+end)
		}
	}
	return all
}

func expandClass(ranges []rune) (all []string, _ error) {
	for bounds := range slices.Chunk(ranges, 2) {
		for r := bounds[0]; r <= bounds[1]; r++ {
			if all = append(all, auth.Literal(string(r))); unicode.IsControl(r) || len(all) > maxAlternatives {
				return nil, errNoGlob
			}
		}
	}
	return all, nil
}

// expressionOf is the reverse of globsOf.
func expressionOf(globs []string) string {
	switch globs = simplest(globs); {
	case len(globs) == 0:
		return nothing
	case globs[0] == "*":
		return everything
	}
	alternatives := make([]string, len(globs))
	for i, glob := range globs {
		text, rest := auth.Prefix(glob)
		for ; rest != ""; text, rest = auth.Prefix(rest[1:]) {
			wildcard := everything
			if rest[0] == '?' {
				wildcard = "."
			}
			alternatives[i] += regexp.QuoteMeta(text) + wildcard
		}
		alternatives[i] += regexp.QuoteMeta(text)
	}
	if len(alternatives) == 1 {
		return "^" + alternatives[0] + "$"
	}
	return "^(" + strings.Join(alternatives, "|") + ")$"
}

// covers reports whether one of the globs surely matches all that another does.
func covers(globs []string, other string) bool {
	start, wild := auth.Prefix(other)
	return slices.ContainsFunc(globs, func(glob string) bool {
		prefix, rest := auth.Prefix(glob)
		return glob == other || rest == "*" && strings.HasPrefix(start, prefix) || wild == "" && auth.Match(glob, start)
	})
}
