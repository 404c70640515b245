package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"waybill/internal/broker/encryption"
	"waybill/internal/broker/global"
)

// These stand in for encryption.key and encryption.previous_keys. The second is a list with commas.
const (
	EncryptionKeyVariable = "WAYBILL_ENCRYPTION_KEY"
	PreviousKeysVariable  = "WAYBILL_ENCRYPTION_PREVIOUS_KEYS"
)

// EncryptionSettings is the "encryption" section of the settings file.
type EncryptionSettings struct {
	// At most one of these three gives the key that stored secrets are written with.
	Key     string `yaml:"key"`
	KeyFile string `yaml:"key_file"`
	KeyEnv  string `yaml:"key_env"`
	// PreviousKeys are only read with.
	PreviousKeys []KeySettings `yaml:"previous_keys"`
}

// KeySettings gives a key in exactly one of three ways.
type KeySettings struct {
	Key     string `yaml:"key"`
	KeyFile string `yaml:"key_file"`
	KeyEnv  string `yaml:"key_env"`
}

func (k KeySettings) read() (string, error) {
	key, err := ReadSecret(k.Key, k.KeyFile, k.KeyEnv)
	if errors.Is(err, errSecretSource) {
		err = errors.New("give exactly one of key, key_file and key_env")
	}
	return key, err
}

func (e *EncryptionSettings) paths() []*string {
	paths := []*string{&e.KeyFile}
	for i := range e.PreviousKeys {
		paths = append(paths, &e.PreviousKeys[i].KeyFile)
	}
	return paths
}

func (e *EncryptionSettings) readVariables() {
	if key := strings.TrimSpace(os.Getenv(EncryptionKeyVariable)); key != "" {
		e.Key, e.KeyFile, e.KeyEnv = key, "", ""
	}
	for key := range strings.SplitSeq(os.Getenv(PreviousKeysVariable), ",") {
		if key = strings.TrimSpace(key); key != "" {
			e.PreviousKeys = append(e.PreviousKeys, KeySettings{Key: key})
		}
	}
}

// EncryptionKeys reads the keys that the settings give. The result is nil if there are none.
func (s *Settings) EncryptionKeys() (_ *encryption.Keys, err error) {
	var current string
	if given := (KeySettings{s.Encryption.Key, s.Encryption.KeyFile, s.Encryption.KeyEnv}); given != (KeySettings{}) {
		if current, err = given.read(); err != nil {
			return nil, s.file.At("encryption", err)
		}
	}
	previous := make([]string, len(s.Encryption.PreviousKeys))
	for i, given := range s.Encryption.PreviousKeys {
		if previous[i], err = given.read(); err != nil {
			return nil, s.file.At(fmt.Sprintf("encryption.previous_keys[%d]", i), err)
		}
	}
	return encryption.NewKeys(current, previous...)
}

func (s *Server) logEncryption() {
	if id := s.keys.ID(); id != "" {
		s.Logger.Info("stored secrets are encrypted", "key_id", id)
	} else {
		s.Logger.Info("stored secrets are not encrypted: set encryption.key or " + EncryptionKeyVariable + " to encrypt them")
	}
}

// scrubOwedKind has one global document while the files may hold secrets as they were before a start
// encrypted them anew. A scrub takes seconds, and the next start would have nothing to rewrite.
const scrubOwedKind = "scrub-owed"

// scrubEarlierSecrets notes a scrub that this start has made due, and does in the background one that is owed.
// PostgreSQL's files are out of reach.
func (s *Server) scrubEarlierSecrets(ctx context.Context) error {
	if _, onDisk := s.storage.(*embedded); !onDisk || s.keys.ID() == "" {
		return nil
	}
	if s.keys.Rewrote() {
		if err := s.noteScrubOwed(ctx, []byte("{}")); err != nil {
			return err
		}
	}
	if s.global.View().Get(scrubOwedKind, "") != nil {
		s.background(s.scrubFiles)
	}
	return nil
}

func (s *Server) noteScrubOwed(ctx context.Context, note []byte) error {
	return s.global.Update(ctx, func(c *global.Change) error { c.Put(scrubOwedKind, "", note); return nil })
}

// scrubFiles goes straight to the files. A namespace's scrub would also end every restore point.
func (s *Server) scrubFiles(ctx context.Context) {
	err := s.storage.(*embedded).db.Scrub(ctx)
	if err == nil {
		err = s.noteScrubOwed(ctx, nil)
	}
	if err != nil {
		s.Logger.Warn("the data directory's files may hold earlier copies of the secrets: the next start tries again to remove them", "error", err)
		return
	}
	s.Logger.Info("removed the earlier copies of the secrets from the data directory's files")
}
