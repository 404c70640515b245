package server

import (
	"errors"
	"math"
	"time"

	"waybill/internal/broker"
	"waybill/internal/door/amqp"
)

// AMQPSettings is the "amqp" section of the settings file.
type AMQPSettings struct {
	MaxConnections int           `yaml:"max_connections"`
	Heartbeat      time.Duration `yaml:"heartbeat"`
	// ConsumerTimeout of zero is none.
	ConsumerTimeout time.Duration `yaml:"consumer_timeout"`
}

// Validate implements yamlfile.Validator.
func (a *AMQPSettings) Validate() error {
	if a.MaxConnections < 1 {
		return errors.New("max_connections must be at least 1")
	}
	if a.Heartbeat < time.Second || a.Heartbeat > math.MaxUint16*time.Second {
		return errors.New("heartbeat must be from 1s to 65535s")
	}
	if a.ConsumerTimeout != 0 && a.ConsumerTimeout < time.Second {
		return errors.New("consumer_timeout must be at least 1s, or 0s for none")
	}
	return nil
}

func (s *Server) amqpDoor() door {
	settings := s.Settings.AMQP
	return amqp.New(amqp.Config{
		Directory: s.Directory, Users: s.Users, Logger: s.Logger, Buffers: s.memory.buffers,
		Connections: &s.connections, TLS: s.Settings.TLS.Covers(broker.DoorAMQP),
		MaxConnections: settings.MaxConnections, Heartbeat: settings.Heartbeat, ConsumerTimeout: settings.ConsumerTimeout,
	})
}
