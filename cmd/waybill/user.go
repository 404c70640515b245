package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/admin/accounts"
	"waybill/internal/base/lists"
	"waybill/internal/server"
)

func newUserCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "user", Aliases: []string{"users"}, Short: "Manage users, their rights and their secrets"},
		listCommand("users", "List users", (*client.Client).Users, printUsers),
		showCommand("NAME", "Show a user's rights", (*client.Client).User, printUser),
		newCreateUserCommand(), newUpdateUserCommand(), newRotateUserCommand(),
		deleteCommand("users", "NAME", "Delete a user, and end their connections", "", weighUser))
}

// rightsFlags are --role and --grant.
type rightsFlags struct {
	roles  []string
	grants []client.Grant
}

func addRightsFlags(cmd *cobra.Command) *rightsFlags {
	f := &rightsFlags{}
	cmd.Flags().StringSliceVar(&f.roles, "role", nil, "`role` in the whole namespace: publish, consume, view or admin; may be repeated")
	cmd.Flags().Func("grant", "`RIGHTS:KIND:GLOB`, such as 'publish,view:topic:orders.*'; may be repeated", f.addGrant)
	return f
}

func (f *rightsFlags) addGrant(text string) error {
	if text == "" {
		return nil
	}
	parts := strings.SplitN(text, ":", 3)
	if len(parts) != 3 {
		return errors.New("write RIGHTS:KIND:GLOB, such as 'publish,view:topic:orders.*'")
	}
	g := client.Grant{May: strings.Split(strings.ReplaceAll(parts[0], " ", ""), ",")}
	switch strings.TrimSuffix(strings.ToLower(parts[1]), "s") {
	case "topic":
		g.Topics = parts[2:]
	case "subscription", "sub":
		g.Subscriptions = parts[2:]
	case "group":
		g.Groups = parts[2:]
	default:
		return errors.New("the kind is topic, subscription or group")
	}
	f.grants = append(f.grants, g)
	return nil
}

// addNewSecretFlag returns what reads the secret, which is empty if the server is to make one.
func addNewSecretFlag(cmd *cobra.Command) func() (string, error) {
	file := cmd.Flags().String("new-secret-file", "", "`file` that holds the secret to give (default: the server makes one)")
	return func() (string, error) {
		if *file == "" {
			return "", nil
		}
		return server.ReadSecret("", *file, "")
	}
}

func newCreateUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a user, and print their secret once",
		Long: `Create a user in the namespace that --namespace names, or else in your own, and print their secret once.
The first user of a server must be an admin. From then on the server asks everyone for credentials.`,
		Example: `  waybill user create oncall --role admin --namespace '*'
  waybill user create acme --grant consume,view:subscription:acme-orders`,
	}
	rights, readSecret := addRightsFlags(cmd), addNewSecretFlag(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		secret, err := readSecret()
		if err != nil {
			return err
		}
		if _, err := s.client.User(ctx, args[0]); err == nil {
			return fmt.Errorf("%q exists: change them with 'waybill user update', or give them a new secret with 'waybill user rotate'", args[0])
		} else if client.StatusOf(err) != http.StatusNotFound {
			return err
		}
		u, err := s.client.PutUser(ctx, client.User{Name: args[0], Roles: rights.roles, Grants: rights.grants, Secret: secret})
		if err != nil {
			return err
		}
		return s.showSecret(u, "Created "+u.Name+".")
	})
}

func newUpdateUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a user's roles, grants or namespace",
		Long: `--role replaces all of the user's roles, and --grant all of their grants. An empty value takes them away.
If the user loses a right, their connections are closed.`,
		Example: `  waybill user update acme --role '' --grant view:subscription:acme-orders`,
	}
	rights := addRightsFlags(cmd)
	moveTo := cmd.Flags().String("move-to", "", "`namespace` that the user is to have from now on")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		changes := map[string]any{}
		for flag, field := range map[string]struct {
			name  string
			value any
		}{"role": {"roles", rights.roles}, "grant": {"grants", rights.grants}, "move-to": {"namespace", *moveTo}} {
			if cmd.Flags().Changed(flag) {
				changes[field.name] = field.value
			}
		}
		if len(changes) == 0 {
			return misuse("give --role, --grant or --move-to")
		}
		// A put would create a user whose name is mistyped.
		u, err := s.client.User(ctx, args[0])
		if err != nil {
			return err
		}
		var stored client.User
		if err := s.client.Do(ctx, http.MethodPut, client.Path("v1", "users", u.Name), changes, &stored); err != nil {
			return err
		}
		return s.show(stored, func() {
			s.linef("Updated %s.", stored.Name)
			printUser(s.output, stored)
		})
	})
}

func newRotateUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate NAME",
		Short: "Give a user a new secret, and keep the present one for a while",
		Long: `Give a user a new secret, and print it once. The present secret works until the overlap ends, and then
the connections that logged in with it are closed. For a secret that has leaked, give --overlap 0s.`,
		Example: `  waybill user rotate acme --overlap 2d`,
	}
	overlap := cmd.Flags().String("overlap", "1h", "`duration` for which the present secret goes on working")
	readSecret := addNewSecretFlag(cmd)
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		duration, err := client.ParseDuration(*overlap)
		if err != nil {
			return misuse("--overlap: %w", err)
		}
		secret, err := readSecret()
		if err != nil {
			return err
		}
		u, err := s.client.RotateUserSecret(ctx, args[0], client.UserRotation{Overlap: &duration, Secret: secret})
		if err != nil {
			return err
		}
		if u.PreviousSecretUntil.IsZero() {
			return s.showSecret(u, "The previous secret no longer works.")
		}
		return s.showSecret(u, "The previous secret works until "+timestamp(u.PreviousSecretUntil)+".")
	})
}

func (s *session) showSecret(u client.User, done string) error {
	return s.show(u, func() {
		s.linef("%s", done)
		printSecret(s.output, u.Name, u.Secret)
		printWarnings("", u.Warnings)
	})
}

func printSecret(out *output, name, secret string) {
	if secret != "" {
		out.linef("The secret of %s, which is not shown again: %s", name, secret)
	}
}

func weighUser(ctx context.Context, c *client.Client, name string) (string, int64, error) {
	u, err := c.User(ctx, name)
	if err != nil {
		return "", 0, err
	}
	all, err := c.Users(ctx)
	loss := "the user " + name + ", and end their connections"
	isOtherAdmin := func(other client.User) bool { return other.Name != name && slices.Contains(other.Roles, "admin") }
	if slices.Contains(u.Roles, "admin") && !slices.ContainsFunc(all, isOtherAdmin) {
		loss += ", which leaves no admin here"
	}
	return loss, 0, err
}

func printUsers(out *output, all []client.User) {
	if len(all) == 0 {
		out.linef("There are no users, so anyone on the server's machine may do anything.")
		return
	}
	rows := out.table("NAME", "NAMESPACE", "ROLES", "GRANTS", "KEPT IN")
	for _, u := range all {
		rows.row(u.Name, u.Namespace, strings.Join(u.Roles, ","), shorten(strings.Join(lists.Map(u.Grants, accounts.DescribeGrant), "; "), 60), keptIn(u))
	}
}

func keptIn(u client.User) string {
	if u.FromSettings {
		return "settings"
	}
	return "store"
}

func printUser(out *output, u client.User) {
	fields := out.table()
	fields.field("Name", u.Name)
	fields.field("Namespace", u.Namespace)
	fields.field("Kept in", keptIn(u))
	fields.field("Roles", strings.Join(u.Roles, ", "))
	for _, g := range u.Grants {
		fields.field("Grant", accounts.DescribeGrant(g))
	}
	if time.Now().Before(u.PreviousSecretUntil) {
		fields.field("Previous secret", "works until "+timestamp(u.PreviousSecretUntil))
	}
}

// refuseFirstUser keeps apply from closing the server on itself halfway through a file.
func (t *topology) refuseFirstUser(ctx context.Context, c *client.Client) error {
	if len(t.Users) == 0 {
		return nil
	}
	var page client.UserPage
	if err := c.Do(ctx, http.MethodGet, "/v1/users?limit=1", nil, &page); err != nil || !page.Open {
		return err
	}
	return t.file.At("users", errors.New("the server has no users yet: make the first with 'waybill user create NAME --role admin --namespace \"*\"', and apply as them"))
}
