package rabbitapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	shapes "waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin/accounts"
	"waybill/internal/base/lists"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
	"waybill/internal/door/common/rabbit"
)

const administrator, monitoring, management = "administrator", "monitoring", "management"

// exactRights is the field of an exported user that holds what tags and permissions cannot say.
const exactRights = "waybill"

// tagOf gives the tag that lets a RabbitMQ user do most nearly the same here.
func tagOf(roles auth.Role) string {
	switch {
	case roles&auth.Admin != 0:
		return administrator
	case roles&auth.View != 0:
		return monitoring
	}
	return management
}

func describeUser(user *auth.User) object {
	return object{"name": user.Name, "tags": []string{tagOf(user.Now().Roles)}}
}

func exportUser(user *auth.User) object {
	item, shape := describeUser(user), accounts.Shape(user)
	item[exactRights] = shapes.User{Namespace: shape.Namespace, Roles: shape.Roles, Grants: shape.Grants}
	return item
}

func whoami(c *call) (any, error) { return describeUser(c.user), nil }

func users(c *call) ([]object, error) {
	return sortByName(lists.Map(c.visibleUsers(), describeUser)), nil
}

func usersWithoutPermissions(c *call) ([]object, error) {
	return sortByName(lists.Map(slices.DeleteFunc(c.visibleUsers(), hasRights), describeUser)), nil
}

func (c *call) changeUsers(edits ...accounts.Edit) ([]accounts.Outcome, error) {
	if c.config.Accounts == nil {
		return nil, badRequest("this server stores no users")
	}
	return c.config.Accounts.As(c.user, broker.DoorManagement).Edit(c.ctx, edits...)
}

// changeUser takes a nil change for a deletion.
func (c *call) changeUser(name string, change func(*accounts.Account, bool) error) (created bool, _ error) {
	outcomes, err := c.changeUsers(accounts.Edit{Name: name, Change: change})
	if err != nil {
		return false, err
	}
	switch err := outcomes[0].Err; {
	case errors.Is(err, errs.ErrNotFound):
		return false, errNotFound
	case errors.Is(err, errs.ErrInvalid), errors.Is(err, errs.ErrConflict):
		return false, badRequest("%v", err)
	}
	return outcomes[0].Before == nil, outcomes[0].Err
}

func putUser(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	isFirst := c.config.Users.Open()
	created, err := c.changeUser(c.path["name"], func(a *accounts.Account, exists bool) error {
		if !exists && f.text("password") == "" && f.text("password_hash") == "" {
			return badRequest("a new user needs a password or a password_hash")
		}
		err := takeUser(a, exists, f)
		if isFirst && a.Roles&auth.Admin != 0 {
			a.Namespace, a.Unplaced = auth.AllNamespaces, false
		}
		return err
	})
	return stored(created), err
}

// takeUser sets what RabbitMQ's description of a user gives, and keeps what it leaves out.
func takeUser(a *accounts.Account, exists bool, f *fields) error {
	a.Unplaced = a.Unplaced || !exists
	switch password, hash := f.text("password"), auth.PasswordHash(f.text("password_hash")); {
	case len(f.object("limits")) > 0:
		return badRequest("limits on a user are not supported")
	case password != "" && hash != "":
		return badRequest("give password or password_hash, not both")
	case password != "":
		a.SetSecret(password)
	case hash != "" && hash.Validate() != nil:
		return badRequest("password_hash must be of rabbit_password_hashing_sha256 or rabbit_password_hashing_sha512")
	case hash != "":
		a.SetHash(hash)
	case f.has("password") || f.has("password_hash"):
		return badRequest("a user with an empty password is not supported")
	}
	var roles auth.Role
	for _, tag := range f.words("tags") {
		switch strings.ToLower(tag) {
		case administrator:
			roles |= auth.Admin
		case monitoring:
			roles |= auth.View
		case management, "none":
		default:
			return badRequest("the tag %q cannot be expressed: use administrator, monitoring or management", tag)
		}
	}
	if f.has("tags") && tagOf(roles) != tagOf(a.Roles) {
		if a.Roles = a.Roles&^(auth.Admin|auth.View) | roles; a.Namespace == auth.AllNamespaces && roles&auth.Admin == 0 {
			a.Namespace, a.Roles, a.Grants, a.Unplaced = auth.DefaultNamespace, roles, nil, true
		}
	}
	return f.err
}

func deleteUser(c *call) (any, error) {
	_, err := c.changeUser(c.path["name"], nil)
	return done, err
}

func deleteUsers(c *call) (any, error) {
	f, err := c.readFields(maxBodyBytes)
	if err != nil {
		return nil, err
	}
	f.require("users")
	edits := lists.Map(f.words("users"), func(name string) accounts.Edit { return accounts.Edit{Name: name} })
	if f.err != nil {
		return nil, f.err
	}
	return done, c.changeEach(edits)
}

// changeEach makes all the edits that it can, and then fails if any was refused.
func (c *call) changeEach(edits []accounts.Edit) error {
	if len(edits) == 0 {
		return nil
	}
	outcomes, err := c.changeUsers(edits...)
	var refusals []string
	for i, outcome := range outcomes {
		if outcome.Err != nil && !errors.Is(outcome.Err, errs.ErrNotFound) {
			refusals = append(refusals, fmt.Sprintf("user %s: %v", edits[i].Name, outcome.Err))
		}
	}
	if count := len(refusals); count > 0 {
		const maxNamed = 10
		return badRequest("%d refused, and the rest done: %s", count, strings.Join(refusals[:min(count, maxNamed)], "; "))
	}
	return err
}

// userDefinitions is the part of a file of definitions that is about users.
type userDefinitions struct {
	Users, Permissions []object
	TopicPermissions   []object `json:"topic_permissions"`
}

// importsUsers is false on a server with no users, which an import should not close by the way.
func (c *call) importsUsers() bool { return c.config.Accounts != nil && !c.config.Users.Open() }

func hasOnlyUsers(file []byte) bool {
	var parts struct{ Users, Vhosts, Exchanges, Queues, Bindings, Policies []json.RawMessage }
	err := json.Unmarshal(bytes.TrimPrefix(file, []byte("\uFEFF")), &parts)
	return err == nil && len(parts.Users) > 0 && len(slices.Concat(parts.Vhosts, parts.Exchanges, parts.Queues, parts.Bindings, parts.Policies)) == 0
}

// importUsers takes each user whole, with their permissions, or not at all.
func (c *call) importUsers(file []byte) error {
	var defs userDefinitions
	file, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err == nil {
		err = json.NewDecoder(bytes.NewReader(file)).Decode(&defs)
	}
	if err != nil {
		return badRequest("the users cannot be read: %v", err)
	}
	var names []string
	byName := map[string]*userDefinitions{}
	of := func(item object, field string) *userDefinitions {
		name, _ := item[field].(string)
		if byName[name] == nil {
			names, byName[name] = append(names, name), &userDefinitions{}
		}
		return byName[name]
	}
	for _, item := range defs.Users {
		of(item, "name").Users = []object{item}
	}
	for _, item := range defs.Permissions {
		own := of(item, "user")
		own.Permissions = append(own.Permissions, item)
	}
	for _, item := range defs.TopicPermissions {
		of(item, "user").TopicPermissions = []object{item}
	}
	if len(names) > accounts.MaxUsers {
		return badRequest("a server stores at most %d users", accounts.MaxUsers)
	}
	var edits []accounts.Edit
	for _, name := range names {
		if u, err := c.config.Users.Lookup(name); err == nil && !u.Stored {
			c.warn([]string{fmt.Sprintf("user %s: a user of the settings is left as they are", name)})
		} else {
			edits = append(edits, accounts.Edit{Name: name, Change: func(a *accounts.Account, exists bool) error {
				return byName[name].apply(c.user, a, exists)
			}})
		}
	}
	return c.changeEach(edits)
}

// apply is for the definitions of one user.
func (defs *userDefinitions) apply(caller *auth.User, a *accounts.Account, exists bool) error {
	switch {
	case len(defs.TopicPermissions) > 0:
		return badRequest("topic permissions are not supported")
	case len(defs.Users) == 0 && !exists:
		return badRequest("there is a permission, but no such user")
	}
	for _, item := range defs.Users {
		if err := takeUser(a, exists, &fields{values: item}); err != nil {
			return err
		}
		if err := takeExactRights(a, item[exactRights]); err != nil {
			return err
		}
	}
	for _, item := range defs.Permissions {
		f := &fields{values: item}
		f.require("vhost")
		given, vhost := readPatterns(f), f.text("vhost")
		if f.err != nil {
			return f.err
		}
		namespace, err := caller.Resolve(rabbit.NamespaceOf(vhost))
		if err == nil {
			err = permit(a, namespace, given)
		}
		if err != nil {
			return err
		}
	}
	if a.Unplaced && a.HasRights() {
		return badRequest("a tag with no permission in any virtual host cannot be expressed")
	}
	return nil
}

func takeExactRights(a *accounts.Account, field any) error {
	if field == nil {
		return nil
	}
	var shape shapes.User
	text, _ := json.Marshal(field) // It came from JSON.
	if err := json.Unmarshal(text, &shape); err != nil {
		return badRequest("%s: %v", exactRights, err)
	}
	return a.Take(shape, accounts.Kept{})
}
