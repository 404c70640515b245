package dashboard

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"waybill/client"
	"waybill/internal/admin/accounts"
	"waybill/internal/admin/audit"
	"waybill/internal/base/lists"
	"waybill/internal/broker/errs"
)

const usersSection = "Users"

func userPages() []Page {
	return []Page{
		{Path: "users", Template: "users.html", Section: usersSection, Opens: true, AnyNode: true, Load: loadUsers},
		{Path: "user", Template: "user.html", Section: usersSection, AnyNode: true, Load: loadUser, Submit: submitUser},
	}
}

func (v *Visit) accounts() accounts.Operator {
	o := v.dashboard.config.Accounts.As(v.User, audit.ViaDashboard)
	o.Namespace = v.namespace
	return o
}

type usersPage struct {
	Filter string
	Open   bool
	Users  []client.User
	// Count is of all that match the filter, and Users is cut short.
	Count int
}

// Describe words a grant.
func (usersPage) Describe(g client.Grant) string { return accounts.DescribeGrant(g) }

func loadUsers(v *Visit) (any, error) {
	page := usersPage{Filter: v.field("filter"), Open: v.dashboard.config.Users.Open()}
	all, err := v.accounts().List()
	all = lists.Filter(all, func(u client.User) bool { return containsFold(u.Name+"\n"+u.Namespace, page.Filter) })
	page.Users, page.Count = listed(all), len(all)
	return page, err
}

type userPage struct {
	*Visit
	Shown        client.User
	IsNew, First bool
	Problem      string
	// Secret is set on the one page that shows it.
	Secret string
}

// choice is a checkbox.
type choice struct {
	Name    string
	Checked bool
}

func choicesOf(chosen []string, names ...string) []choice {
	return lists.Map(names, func(name string) choice { return choice{name, slices.Contains(chosen, name)} })
}

// RoleChoices are the form's roles.
func (p userPage) RoleChoices() []choice {
	return choicesOf(p.Shown.Roles, "publish", "consume", "view", "admin")
}

type grantRow struct {
	May                           []choice
	Topics, Subscriptions, Groups string
}

// GrantRows ends with an empty one, for a new grant.
func (p userPage) GrantRows() []grantRow {
	return lists.Map(slices.Concat(p.Shown.Grants, []client.Grant{{}}), func(g client.Grant) grantRow {
		lines := func(globs []string) string { return strings.Join(globs, "\n") }
		return grantRow{choicesOf(g.May, "publish", "consume", "view", "manage"), lines(g.Topics), lines(g.Subscriptions), lines(g.Groups)}
	})
}

// NextSecret goes in the form, so that sending it twice makes one secret and not two.
func (userPage) NextSecret() string { return rand.Text() }

func loadUser(v *Visit) (any, error) {
	page := userPage{Visit: v, IsNew: v.Param("name") == "", First: v.dashboard.config.Users.Open()}
	var err error
	switch {
	case !page.IsNew:
		page.Shown, err = v.accounts().Get(v.Param("name"))
	case page.First:
		page.Shown = client.User{Namespace: "*", Roles: []string{"admin"}}
	default:
		_, err = v.accounts().List()
		page.Shown.Namespace = v.namespace
	}
	return page, err
}

func (v *Visit) typedUser() client.User {
	u := client.User{Name: v.field("name"), Namespace: v.field("namespace"), Roles: v.request.Form["role"]}
	for i := 0; v.request.Form.Has(fmt.Sprint("topics.", i)); i++ {
		globs := func(kind string) []string {
			lines := lists.Map(strings.Split(v.Param(fmt.Sprint(kind, ".", i)), "\n"), strings.TrimSpace)
			return lists.Filter(lines, func(line string) bool { return line != "" })
		}
		g := client.Grant{May: v.request.Form[fmt.Sprint("may.", i)], Topics: globs("topics"), Subscriptions: globs("subscriptions"), Groups: globs("groups")}
		if len(g.May)+len(g.Topics)+len(g.Subscriptions)+len(g.Groups) > 0 {
			u.Grants = append(u.Grants, g)
		}
	}
	return u
}

func submitUser(v *Visit) (any, error) {
	o, typed, secret, action := v.accounts(), v.typedUser(), v.Param("next_secret"), v.Param("do")
	page := userPage{Visit: v, Shown: typed, IsNew: action == "create", First: v.dashboard.config.Users.Open()}
	var err error
	switch {
	case action == "delete" && v.Param("sure") != "":
		return Redirect(link("users", "done", string(audit.Delete))), o.Delete(v.Ctx, typed.Name)
	case action == "save":
		if _, err = o.One(v.Ctx, onlyIf(true, typed)); err == nil {
			return Redirect(link("user", "name", typed.Name, "done", string(audit.Update))), nil
		}
	case action == "create" && secret != "":
		typed.Secret = secret
		_, err = o.One(v.Ctx, onlyIf(false, typed))
	case action == "rotate" && secret != "":
		overlap, err := client.ParseDuration(v.field("overlap"))
		if err != nil {
			return nil, errs.Invalid("the overlap: %v", err)
		}
		if page.Shown, err = o.Rotate(v.Ctx, typed.Name, client.UserRotation{Overlap: &overlap, Secret: secret}); err != nil {
			return nil, err
		}
	default:
		return nil, errs.Invalid("the form is incomplete, so nothing was changed")
	}
	if err == nil {
		page.Secret = secret
	}
	page.Problem, err = v.formProblem(err)
	return page, err
}

// onlyIf keeps the form for a new user from replacing one, and the form of a deleted user from making them again.
func onlyIf(mustExist bool, typed client.User) accounts.Edit {
	put := accounts.Putting(typed, accounts.Kept{})
	return accounts.Edit{Name: typed.Name, Change: func(a *accounts.Account, exists bool) error {
		switch {
		case mustExist && !exists:
			return errs.NotFound("user", typed.Name)
		case !mustExist && exists && a.Current.Secret != typed.Secret:
			return errs.Conflict("there is already a user named %q", typed.Name)
		}
		return put.Change(a, exists)
	}}
}
