package server

import (
	"errors"
	"slices"
)

// Reload takes the users and the TLS certificate from the settings that read gives, and logs what
// came of it. The two are taken apart, so that a bad certificate does not hold up a revocation.
func (s *Server) Reload(read func() (*Settings, error)) {
	settings, err := read()
	if err != nil {
		s.Logger.Error("cannot reload, so the users and the TLS certificate stay as they were", "error", err)
		return
	}
	if err := s.reloadUsers(settings); err != nil {
		s.Logger.Error("keeping the previous users", "error", err)
	} else {
		s.Logger.Info("reloaded the users")
	}
	if err := s.reloadCertificate(settings.TLS); err != nil {
		s.Logger.Error("keeping the previous TLS settings", "error", err)
	} else if s.certificate != nil {
		s.Logger.Info("reloaded the TLS certificate")
	}
}

func (s *Server) reloadUsers(settings *Settings) error {
	users, err := settings.loadUsers()
	if err != nil {
		return err
	}
	return s.accounts.Reload(users)
}

func (s *Server) reloadCertificate(next TLSSettings) error {
	if slices.ContainsFunc(doors, func(d doorInfo) bool { return next.Covers(d.name) != s.Settings.TLS.Covers(d.name) }) {
		return errors.New("turning TLS on or off for a door takes a restart")
	}
	if s.certificate == nil {
		return nil
	}
	return s.certificate.load(next)
}
