// Package kafka reads from and pushes to a Kafka cluster.
package kafka

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"waybill/internal/bridge"
	"waybill/internal/protocol/remote"
)

const (
	handshakeTimeout = 10 * time.Second
	// The client's own retries are kept short, so that a fault soon shows with its cause.
	retries        = 2
	metadataMinAge = 500 * time.Millisecond
)

// newClient does not connect. Brokers that the cluster names are dialled like those of the settings.
func newClient(settings *remote.Kafka, dial bridge.Dial, more ...kgo.Opt) (*kgo.Client, error) {
	if settings.TLS != nil {
		config, err := settings.TLS.Config()
		if err != nil {
			return nil, err
		}
		dial = withTLS(dial, config)
	}
	opts := []kgo.Opt{
		kgo.SeedBrokers(settings.Brokers...), kgo.Dialer(dial), kgo.ClientID("waybill"), kgo.DisableClientMetrics(),
		kgo.RequestRetries(retries), kgo.MetadataMinAge(metadataMinAge),
	}
	if settings.SASL != nil {
		opts = append(opts, kgo.SASL(mechanism(settings.SASL)))
	}
	return kgo.NewClient(append(opts, more...)...)
}

func withTLS(dial bridge.Dial, shared *tls.Config) bridge.Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		config := shared.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address) // Dialling finds a bad one.
		}
		socket, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		conn := tls.Client(socket, config)
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, fmt.Errorf("TLS handshake with %s: %w", address, err)
		}
		return conn, nil
	}
}

func mechanism(login *remote.SASL) sasl.Mechanism {
	switch strings.ToLower(login.Mechanism) {
	case remote.ScramSHA256:
		return scram.Auth{User: login.User, Pass: login.Password}.AsSha256Mechanism()
	case remote.ScramSHA512:
		return scram.Auth{User: login.User, Pass: login.Password}.AsSha512Mechanism()
	}
	return plain.Auth{User: login.User, Pass: login.Password}.AsMechanism()
}

// findTopic asks a broker, and so also finds out whether the cluster can be reached and takes the login.
func findTopic(ctx context.Context, client *kgo.Client, topic string) (id [16]byte, clusterID string, _ error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return id, "", fmt.Errorf("connect to Kafka: %w", err)
	}
	err = kerr.UnknownTopicOrPartition
	for _, found := range response.Topics {
		id, err = found.TopicID, kerr.ErrorForCode(found.ErrorCode)
	}
	if err != nil {
		return id, "", fmt.Errorf("topic %s: %w", topic, err)
	}
	if response.ClusterID != nil {
		clusterID = *response.ClusterID
	}
	// Before Kafka 2.8 a topic has no id, and the cluster's at least tells two clusters apart.
	if id == [16]byte{} && response.ClusterID != nil {
		digest := sha256.Sum256([]byte(*response.ClusterID))
		copy(id[:], digest[:])
	}
	return id, clusterID, nil
}
