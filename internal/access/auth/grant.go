package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on a user's grants.
const (
	MaxGrants    = 100
	MaxGlobs     = 1000
	MaxGlobBytes = 512
)

// Kind is a kind of thing that a grant can name.
type Kind string

// The kinds. Kafka's transactional ids are named among the groups.
const (
	Topic        Kind = "topic"
	Subscription Kind = "subscription"
	Group        Kind = "group"
)

// Kinds lists every kind.
var Kinds = []Kind{Topic, Subscription, Group}

// Right is a role as a grant spells it: it holds for the grant's names alone.
type Right string

// The rights. MayManage is Admin, and so includes the others.
const (
	MayPublish Right = "publish"
	MayConsume Right = "consume"
	MayView    Right = "view"
	MayManage  Right = "manage"
)

// Role is zero for a right that does not exist.
func (r Right) Role() Role {
	switch r {
	case MayPublish:
		return Publish
	case MayConsume:
		return Consume
	case MayView:
		return View
	case MayManage:
		return Admin
	}
	return 0
}

// UnmarshalText takes a right's name in any letter case.
func (r *Right) UnmarshalText(name []byte) error {
	*r = Right(strings.ToLower(string(name)))
	return r.validate()
}

func (r Right) validate() error {
	if r.Role() == 0 {
		return fmt.Errorf("unknown right %q: use publish, consume, view or manage", string(r))
	}
	return nil
}

// Grant gives each of its rights on each name that one of its globs matches. See Match.
type Grant struct {
	May           []Right  `json:"may" yaml:"may"`
	Topics        []string `json:"topics,omitempty" yaml:"topics,omitempty"`
	Subscriptions []string `json:"subscriptions,omitempty" yaml:"subscriptions,omitempty"`
	Groups        []string `json:"groups,omitempty" yaml:"groups,omitempty"`
}

// Roles returns the grant's rights as a set.
func (g *Grant) Roles() (roles Role) {
	for _, right := range g.May {
		roles |= right.Role()
	}
	return roles
}

// Globs returns the grant's globs for one kind.
func (g *Grant) Globs(kind Kind) []string {
	switch kind {
	case Topic:
		return g.Topics
	case Subscription:
		return g.Subscriptions
	case Group:
		return g.Groups
	}
	return nil
}

// ValidateGrants says what is wrong with a user's grants, if anything is.
func ValidateGrants(grants []Grant) error {
	if len(grants) > MaxGrants {
		return fmt.Errorf("a user has at most %d grants", MaxGrants)
	}
	globs := 0
	for i, g := range grants {
		if globs += len(g.Topics) + len(g.Subscriptions) + len(g.Groups); globs > MaxGlobs {
			return fmt.Errorf("a user's grants have at most %d names in all", MaxGlobs)
		}
		if err := g.validate(); err != nil {
			return fmt.Errorf("grants[%d]: %w", i, err)
		}
	}
	return nil
}

func (g *Grant) validate() error {
	globs := slices.Concat(g.Topics, g.Subscriptions, g.Groups)
	switch {
	case len(g.May) == 0:
		return errors.New("may lists one or more of publish, consume, view and manage")
	case len(globs) == 0:
		return errors.New(`name some topics, subscriptions or groups; "*" is all of a kind`)
	}
	for _, right := range g.May {
		if err := right.validate(); err != nil {
			return err
		}
	}
	for _, glob := range globs {
		if glob == "" || len(glob) > MaxGlobBytes || !utf8.ValidString(glob) || strings.ContainsFunc(glob, unicode.IsControl) {
			return fmt.Errorf("a name is one line of 1 to %d bytes of UTF-8", MaxGlobBytes)
		}
		if escapes := len(glob) - len(strings.TrimRight(glob, `\`)); escapes%2 == 1 {
			return fmt.Errorf("the name %q ends in a backslash that escapes nothing", glob)
		}
	}
	return nil
}
