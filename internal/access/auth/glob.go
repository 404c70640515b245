package auth

import (
	"strings"
	"unicode/utf8"
)

// Match reports whether a glob matches the whole of a name. A * is any run of characters, a ? is any
// one, and a backslash takes the next one as it is. It differs from path.Match, whose * stops at a
// slash, because a slash means nothing in a name.
func Match(glob, name string) bool {
	// Only the latest star is ever retried, which bounds the work by the product of the lengths.
	g, n, afterStar, retry := 0, 0, -1, 0
	for n < len(name) {
		if g < len(glob) {
			switch glob[g] {
			case '*':
				if g++; g == len(glob) {
					return true
				}
				afterStar, retry = g, n
				continue
			case '?':
				g, n = g+1, n+characterBytes(name[n:])
				continue
			case '\\':
				g++
			}
			if g < len(glob) && glob[g] == name[n] {
				g, n = g+1, n+1
				continue
			}
		}
		if afterStar < 0 {
			return false
		}
		retry += characterBytes(name[retry:])
		g, n = afterStar, retry
	}
	return strings.TrimLeft(glob[g:], "*") == ""
}

func characterBytes(s string) int {
	_, size := utf8.DecodeRuneInString(s)
	return size
}

// Literal returns the glob that matches the name and no other.
func Literal(name string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`).Replace(name)
}

// Prefix splits a glob at its first wildcard: every name that it matches starts with prefix.
// The rest is empty for a plain name, and "*" for a glob that asks for nothing but the prefix.
func Prefix(glob string) (prefix, rest string) {
	var plain []byte
	for i := 0; i < len(glob); i++ {
		switch {
		case glob[i] == '*' || glob[i] == '?':
			return string(plain), glob[i:]
		case glob[i] == '\\' && i+1 < len(glob):
			i++
		}
		plain = append(plain, glob[i])
	}
	return string(plain), ""
}
