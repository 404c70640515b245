package client

import (
	"context"
	"net/http"
	"time"
)

// User is someone who may use the server. PutUser replaces both Roles and Grants.
type User struct {
	Name      string   `json:"name,omitempty"`
	Namespace string   `json:"namespace,omitempty" doc:"A new user's default is the caller's. * is all of them, for an admin only."`
	Roles     []string `json:"roles" required:"false" doc:"Any of publish, consume, view and admin. They hold for the whole namespace."`
	Grants    []Grant  `json:"grants" required:"false"`
	Secret    string   `json:"secret,omitempty" doc:"A secret that is given replaces the present one at once. One that the server makes is returned once."`

	FromSettings        bool      `json:"from_settings,omitempty" doc:"The user is in the server's settings, and can be changed only there. Ignored when put back."`
	PreviousSecretUntil time.Time `json:"previous_secret_until,omitzero" doc:"When the overlap of a rotation ends. Ignored when put back."`
	Warnings            []string  `json:"warnings,omitempty" doc:"Ignored when put back."`
}

// Grant gives each of its rights on each name that one of its globs matches.
type Grant struct {
	May           []string `json:"may" doc:"Any of publish, consume, view and manage."`
	Topics        []string `json:"topics,omitempty"`
	Subscriptions []string `json:"subscriptions,omitempty"`
	Groups        []string `json:"groups,omitempty"`
}

// UserPage is one page of the list of users.
type UserPage struct {
	Users []User `json:"users"`
	Open  bool   `json:"open,omitempty" doc:"The server has never had a user, and asks for no credentials."`
	Next  string `json:"next" doc:"The cursor of the next page; empty after the last."`
}

// UserRotation gives a user a new secret.
type UserRotation struct {
	Overlap *Duration `json:"overlap,omitempty" doc:"How long the present secret goes on working: 1h by default, and at most 90d."`
	Secret  string    `json:"secret,omitempty" doc:"The new one, if the server is not to make it. Giving the present one only shortens an overlap."`
}

// Users lists, by name, the users of the namespaces that the caller is an admin of.
func (c *Client) Users(ctx context.Context) ([]User, error) {
	return listAll(ctx, c, "/v1/users", func(p UserPage) ([]User, string) { return p.Users, p.Next })
}

// User gets one user, without their secret.
func (c *Client) User(ctx context.Context, name string) (User, error) {
	return call[User](ctx, c, http.MethodGet, Path("v1", "users", name), nil)
}

// PutUser creates the user u.Name or replaces their rights. If the server has made a secret, the result
// has it, and nothing shows it again.
func (c *Client) PutUser(ctx context.Context, u User) (User, error) {
	return call[User](ctx, c, http.MethodPut, Path("v1", "users", u.Name), u)
}

// PlanUser says what PutUser would do.
func (c *Client) PlanUser(ctx context.Context, u User) (Plan, error) {
	return call[Plan](ctx, c, http.MethodPost, Path("v1", "users", u.Name, "plan"), u)
}

// RotateUserSecret returns the user with their new secret, if the server has made it.
func (c *Client) RotateUserSecret(ctx context.Context, name string, r UserRotation) (User, error) {
	return call[User](ctx, c, http.MethodPost, Path("v1", "users", name, "rotate"), r)
}

// DeleteUser also ends the user's connections and sessions.
func (c *Client) DeleteUser(ctx context.Context, name string) error {
	return c.Do(ctx, http.MethodDelete, Path("v1", "users", name), nil, nil)
}
