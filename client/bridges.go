package client

// TLS says how to encrypt a connection to another system. The server is always verified.
type TLS struct {
	CA         string `json:"ca,omitempty" doc:"PEM certificates to trust instead of the system's."`
	Cert       string `json:"cert,omitempty" doc:"A PEM client certificate."`
	Key        string `json:"key,omitempty" doc:"Its PEM key. Shown as xxxxx; kept if omitted."`
	ServerName string `json:"server_name,omitempty" doc:"The name to verify, if not the host's."`
}

// SASL is a login to Kafka.
type SASL struct {
	Mechanism string `json:"mechanism,omitempty" doc:"plain (the default), scram-sha-256 or scram-sha-512."`
	User      string `json:"user,omitempty"`
	Password  string `json:"password,omitempty" doc:"Shown as xxxxx; kept if omitted, while the brokers and the user stay."`
}

// KafkaSource is a Kafka topic, read through a consumer group.
type KafkaSource struct {
	Brokers []string `json:"brokers,omitempty" doc:"Each is HOST:PORT."`
	Topic   string   `json:"topic,omitempty"`
	Group   string   `json:"group,omitempty" doc:"waybill.NAMESPACE.SOURCE by default."`
	Start   string   `json:"start,omitempty" enum:"earliest,latest" doc:"Where a group with no offsets begins: earliest by default."`
	SASL    *SASL    `json:"sasl,omitempty"`
	TLS     *TLS     `json:"tls,omitempty" doc:"Turns TLS on, even if empty."`
}

// KafkaDestination is a Kafka topic to push to.
type KafkaDestination struct {
	Brokers []string `json:"brokers,omitempty" doc:"Each is HOST:PORT."`
	Topic   string   `json:"topic,omitempty"`
	SASL    *SASL    `json:"sasl,omitempty"`
	TLS     *TLS     `json:"tls,omitempty" doc:"Turns TLS on, even if empty."`
}

// RabbitMQSource is a RabbitMQ queue.
type RabbitMQSource struct {
	URL      string `json:"url,omitempty" doc:"amqp:// or amqps://. Its password is shown as xxxxx."`
	Queue    string `json:"queue,omitempty"`
	IDFrom   string `json:"id_from,omitempty" doc:"The dedup key: message_id, correlation_id or header:NAME. With none, a crash can repeat messages."`
	KeyFrom  string `json:"key_from,omitempty" doc:"The key: routing_key, message_id, correlation_id or header:NAME. The header waybill-key by default."`
	Prefetch int    `json:"prefetch,omitempty" minimum:"0" doc:"How many messages are held unacknowledged: 1000 by default."`
	TLS      *TLS   `json:"tls,omitempty"`
}

// RabbitMQDestination is a RabbitMQ exchange to push to.
type RabbitMQDestination struct {
	URL        string `json:"url,omitempty" doc:"amqp:// or amqps://. Its password is shown as xxxxx."`
	Exchange   string `json:"exchange,omitempty" doc:"With none, routing_key names a queue."`
	RoutingKey string `json:"routing_key,omitempty" doc:"The event's type by default."`
	TLS        *TLS   `json:"tls,omitempty"`
}

// SQSSource is an SQS queue.
type SQSSource struct {
	QueueURL        string `json:"queue_url,omitempty" doc:"Requests go to its host."`
	Region          string `json:"region,omitempty" doc:"By default the one in queue_url, or us-east-1."`
	AccessKeyID     string `json:"access_key_id,omitempty"`
	SecretAccessKey string `json:"secret_access_key,omitempty" doc:"Shown as xxxxx; kept if omitted, while the host and access_key_id stay."`
	SessionToken    string `json:"session_token,omitempty" doc:"Shown and kept likewise."`
	Concurrency     int    `json:"concurrency,omitempty" minimum:"0" doc:"How many batches of ten are moved at a time: by default 4, or 1 for a FIFO queue."`
	TLS             *TLS   `json:"tls,omitempty"`

	ServerIdentity bool `json:"server_identity,omitempty" doc:"Use the server's own AWS identity in place of keys, if its settings lend that."`
}

// SQSDestination is an SQS queue to push to.
type SQSDestination struct {
	QueueURL        string `json:"queue_url,omitempty" doc:"Requests go to its host."`
	Region          string `json:"region,omitempty" doc:"By default the one in queue_url, or us-east-1."`
	AccessKeyID     string `json:"access_key_id,omitempty"`
	SecretAccessKey string `json:"secret_access_key,omitempty" doc:"Shown as xxxxx; kept if omitted, while the host and access_key_id stay."`
	SessionToken    string `json:"session_token,omitempty" doc:"Shown and kept likewise."`
	TLS             *TLS   `json:"tls,omitempty"`

	ServerIdentity bool `json:"server_identity,omitempty" doc:"Use the server's own AWS identity in place of keys, if its settings lend that."`
}

// OutboxSource is a table in an application's PostgreSQL database.
type OutboxSource struct {
	URL   string `json:"url,omitempty" doc:"postgres://. Its password is shown as xxxxx."`
	Table string `json:"table,omitempty" doc:"waybill_outbox by default."`
	TLS   *TLS   `json:"tls,omitempty"`
}
