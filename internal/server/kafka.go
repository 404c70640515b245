package server

import (
	"cmp"
	"fmt"
	"time"

	"waybill/internal/broker"
	"waybill/internal/broker/catalog"
	"waybill/internal/door/kafka"
)

// KafkaSettings is the kafka section of the settings file.
type KafkaSettings struct {
	// Advertise is the HOST or HOST:PORT that Kafka clients are sent to, if not the server's own.
	Advertise         string `yaml:"advertise"`
	AutoCreateTopics  bool   `yaml:"auto_create_topics"`
	DefaultPartitions int    `yaml:"default_partitions"`

	// These are for consumers with group.protocol=consumer, which do not choose their own.
	ConsumerSessionTimeout    time.Duration `yaml:"consumer_session_timeout"`
	ConsumerHeartbeatInterval time.Duration `yaml:"consumer_heartbeat_interval"`
}

func defaultKafkaSettings() KafkaSettings {
	return KafkaSettings{
		AutoCreateTopics: true, DefaultPartitions: 1,
		ConsumerSessionTimeout: kafka.DefaultConsumerSessionTimeout, ConsumerHeartbeatInterval: kafka.DefaultConsumerHeartbeatInterval,
	}
}

// Validate is called when the file is read.
func (k KafkaSettings) Validate() error {
	if k.DefaultPartitions < 1 || k.DefaultPartitions > catalog.MaxPartitions {
		return fmt.Errorf("default_partitions must be from 1 to %d", catalog.MaxPartitions)
	}
	return cmp.Or(kafka.CheckConsumerTimes(k.ConsumerSessionTimeout, k.ConsumerHeartbeatInterval), kafka.CheckAdvertise(k.Advertise))
}

func (s *Server) kafkaDoor() door {
	settings := s.Settings.Kafka
	return kafka.New(kafka.Config{
		Directory: s.Directory, Users: s.Users, Logger: s.Logger, Buffers: s.memory.buffers,
		Advertise:    cmp.Or(settings.Advertise, s.Settings.Advertise),
		NoAutoCreate: !settings.AutoCreateTopics, DefaultPartitions: settings.DefaultPartitions,
		ConsumerSessionTimeout: settings.ConsumerSessionTimeout, ConsumerHeartbeatInterval: settings.ConsumerHeartbeatInterval,
		TLS: s.Settings.TLS.Covers(broker.DoorKafka), Disk: s.measureDisk, Connections: &s.connections,
	})
}
