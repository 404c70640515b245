package server

import (
	"context"
	"fmt"

	"waybill/internal/broker/global"
	"waybill/internal/store/backup"
)

// openGlobal loads the documents of the whole server, and follows the other nodes' changes to them.
// It goes before any namespace opens, so a wrong key is refused before anything has changed.
func (s *Server) openGlobal(ctx context.Context) (err error) {
	config := global.Config{Database: s.storage.(backup.Source).Database(), Keys: s.keys, Logger: s.Logger}
	if c, ok := s.storage.(*clustered); ok {
		config.Database, config.Peek = c.databases.Main, c.databases.Main.Peek
	}
	if s.global, err = global.Open(ctx, config); err != nil {
		return fmt.Errorf("read the server's stored settings: %w", err)
	}
	s.logEncryption()
	s.background(func(ctx context.Context) {
		if err := s.global.Run(ctx); err != nil {
			s.Fail(err)
		}
	})
	return nil
}
