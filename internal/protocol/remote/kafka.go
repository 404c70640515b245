package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
)

// The SASL mechanisms.
const (
	Plain       = "plain"
	ScramSHA256 = "scram-sha-256"
	ScramSHA512 = "scram-sha-512"
)

const (
	maxKafkaBrokers    = 64
	maxKafkaTopicBytes = 249
)

// Kafka is a topic of a Kafka cluster.
type Kafka struct {
	Brokers []string `json:"brokers"`
	Topic   string   `json:"topic"`
	SASL    *SASL    `json:"sasl,omitempty"`
	// TLS, even if empty, turns encryption on.
	TLS *TLS `json:"tls,omitempty"`
}

// SASL is a Kafka login. No Mechanism means Plain.
type SASL struct {
	Mechanism string `json:"mechanism,omitempty"`
	User      string `json:"user"`
	Password  string `json:"password,omitempty"`
}

// Kind implements Remote.
func (*Kafka) Kind() string { return "kafka" }

func (k *Kafka) String() string {
	return fmt.Sprintf("Kafka topic %s at %s", k.Topic, strings.Join(k.Brokers, ","))
}

var (
	kafkaTopicName = regexp.MustCompile(`^[-._0-9A-Za-z]+$`)
	hostName       = regexp.MustCompile(`^[-._:0-9A-Za-z]+$`)
)

// Validate implements Remote.
func (k *Kafka) Validate() error {
	if len(k.Brokers) == 0 || len(k.Brokers) > maxKafkaBrokers {
		return fmt.Errorf("brokers must list from 1 to %d addresses", maxKafkaBrokers)
	}
	for i, address := range k.Brokers {
		host, port, err := net.SplitHostPort(address)
		if err != nil || len(host) > MaxSettingBytes || !hostName.MatchString(host) || !isPort(port) {
			return fmt.Errorf("brokers: entry %d must be HOST:PORT", i+1)
		}
	}
	if len(k.Topic) > maxKafkaTopicBytes || !kafkaTopicName.MatchString(k.Topic) {
		return fmt.Errorf("topic must be 1 to %d letters, digits, dots, hyphens and underscores", maxKafkaTopicBytes)
	}
	return cmp.Or(k.SASL.validate(), k.TLS.validate(true))
}

func (s *SASL) validate() error {
	if s == nil {
		return nil
	}
	if !slices.Contains([]string{"", Plain, ScramSHA256, ScramSHA512}, strings.ToLower(s.Mechanism)) {
		return errors.New("sasl.mechanism must be plain, scram-sha-256 or scram-sha-512")
	}
	return cmp.Or(Require("sasl.user", s.User), Require("sasl.password", s.Password))
}

// Credentials implements Remote.
func (k *Kafka) Credentials() Credentials {
	secrets := k.TLS.secrets()
	if k.SASL != nil {
		scope := fmt.Sprintf("%q %q", k.SASL.User, slices.Sorted(slices.Values(k.Brokers)))
		secrets = append(secrets, Secret{Field: "sasl.password", Value: &k.SASL.Password, Scope: scope})
	}
	return Credentials{Secrets: secrets}
}
