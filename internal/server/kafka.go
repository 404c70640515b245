package server

import (
	"cmp"
	"fmt"

	"waybill/internal/broker"
	"waybill/internal/door/kafka"
)

// KafkaSettings is the kafka section of the settings file.
type KafkaSettings struct {
	// Advertise is the HOST or HOST:PORT that Kafka clients are sent to, if not the server's own.
	Advertise         string `yaml:"advertise"`
	AutoCreateTopics  bool   `yaml:"auto_create_topics"`
	DefaultPartitions int    `yaml:"default_partitions"`
}

// Kafka finds the section in a Settings.
var Kafka = addSection("kafka", KafkaSettings{AutoCreateTopics: true, DefaultPartitions: 1})

// Validate is called when the file is read.
func (k KafkaSettings) Validate() error {
	if k.DefaultPartitions < 1 || k.DefaultPartitions > broker.MaxPartitions {
		return fmt.Errorf("default_partitions must be from 1 to %d", broker.MaxPartitions)
	}
	return kafka.CheckAdvertise(k.Advertise)
}

func init() {
	// Groups outlive the door, so they are watched even while it is off.
	addFeature(func(s *Server) error {
		s.AlertChecks = append(s.AlertChecks, kafka.GroupAlerts)
		s.Metrics.AddSource(kafka.GroupMetrics)
		return nil
	})
	addDoor(DoorInfo{Name: broker.DoorKafka, DefaultAddress: "127.0.0.1:9092", Serves: "Kafka clients"}, func(s *Server) (Door, error) {
		settings := Kafka.Of(s.Settings)
		return kafka.New(kafka.Config{
			Directory: s.Directory, Users: s.Users, Logger: s.Logger,
			Advertise:    cmp.Or(settings.Advertise, s.Settings.Advertise),
			NoAutoCreate: !settings.AutoCreateTopics, DefaultPartitions: settings.DefaultPartitions,
		}), nil
	})
}
