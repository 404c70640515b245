package server

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"waybill/internal/access/auth"
	"waybill/internal/admin/accounts"
	"waybill/internal/broker/catalog"
)

// AdminName is the user that Settings.AdminSecret makes.
const AdminName = "admin"

// UserSettings is one user. Exactly one of the three secret fields is set.
type UserSettings struct {
	Name       string       `yaml:"name"`
	Secret     string       `yaml:"secret"`
	SecretFile string       `yaml:"secret_file"`
	SecretEnv  string       `yaml:"secret_env"`
	Namespace  string       `yaml:"namespace"`
	Roles      []auth.Role  `yaml:"roles"`
	Grants     []auth.Grant `yaml:"grants"`
}

func (s *Settings) loadUsers() (*auth.Users, error) {
	users := &auth.Users{}
	if s.AdminSecret != "" {
		admin := auth.User{Name: AdminName, Secret: s.AdminSecret, Namespace: auth.AllNamespaces, Roles: auth.Admin}
		if err := users.Add(admin); err != nil {
			return nil, fmt.Errorf("%s: %w", AdminSecretVariable, err)
		}
	}
	for i, u := range s.Users {
		if err := u.addTo(users); err != nil {
			return nil, s.file.At(fmt.Sprintf("users[%d]", i), err)
		}
	}
	return users, nil
}

// mayHaveStoredUsers is false where the store is yet to be made.
func (s *Settings) mayHaveStoredUsers() bool {
	files, _ := os.ReadDir(cmp.Or(s.Data, DefaultData))
	return s.Store != "" || len(files) > 0
}

// openAccounts adds the stored users to those of the settings.
func (s *Server) openAccounts() (err error) {
	if s.Settings.SlowFailedLogins {
		s.Users.OnSlowed = func(address string) {
			s.Logger.Warn("slowing down the logins from an address after repeated failures", "address", address)
		}
	}
	if s.accounts, err = accounts.Open(s.life, s.Users, s.global, s.Logger); err == nil && s.Users.Open() {
		return s.exposed
	}
	return err
}

func (u *UserSettings) addTo(users *auth.Users) (err error) {
	user := auth.User{Name: u.Name, Namespace: cmp.Or(u.Namespace, auth.DefaultNamespace), Grants: u.Grants}
	if err := catalog.ValidateName("namespace", user.Namespace); err != nil {
		return err
	}
	if user.Secret, err = ReadSecret(u.Secret, u.SecretFile, u.SecretEnv); err != nil {
		return err
	}
	for _, role := range u.Roles {
		user.Roles |= role
	}
	return users.Add(user)
}

// ReadSecret returns the secret that is given in one of three ways: in place, as the file that
// holds it, or as the name of a variable.
func ReadSecret(literal, file, variable string) (string, error) {
	switch {
	case literal != "" && file == "" && variable == "":
		return literal, nil
	case literal == "" && file != "" && variable == "":
		text, err := os.ReadFile(file)
		if err == nil {
			text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
		}
		if err != nil {
			return "", err
		}
		return nonEmpty(strings.TrimSpace(string(text)), "the file "+file+" is empty")
	case literal == "" && file == "" && variable != "":
		return nonEmpty(os.Getenv(variable), "the variable "+variable+" is not set")
	}
	return "", errSecretSource
}

var errSecretSource = errors.New("give exactly one of secret, secret_file and secret_env")

func nonEmpty(secret, otherwise string) (string, error) {
	if secret == "" {
		return "", errors.New(otherwise)
	}
	return secret, nil
}
