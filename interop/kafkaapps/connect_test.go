package kafkaapps

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"waybill/interop/harness"
	"waybill/interop/peers"
)

const (
	rows = 20
	// changesTopic is Debezium's name for it: the prefix, the schema and the table.
	changesTopic = "bank.public.accounts"
)

func TestConnectCarriesEachRowsChangesInOrderThroughRestarts(t *testing.T) {
	b := startBroker(t, changesTopic)
	var pushed *endpoint
	if b.waybill != nil {
		pushed = b.subscribe(changesTopic)
	}
	table := newAccounts(t)
	w := &worker{jvm: newJVM(t), broker: b, rest: harness.FreeAddr()}

	var inTopic histories
	expectEveryChange := func(when string) {
		t.Helper()
		w.await("the changes "+when, func() (err error) {
			if inTopic, err = b.read(changesTopic, kgo.ReadCommitted()); err == nil && inTopic.count() < table.want.count() {
				err = fmt.Errorf("%d of %d are in the topic", inTopic.count(), table.want.count())
			}
			return err
		})
		check(t, summarize(t, inTopic).differenceFrom(table.want))
	}

	w.run("disabled")
	w.putConnector("accounts", table.connector())
	expectEveryChange("of the snapshot")
	table.change()
	expectEveryChange("that follow it")

	// A worker has nothing on disk. It finds its connectors and their positions in the broker's compacted topics.
	w.Signal(syscall.SIGTERM)
	<-w.Exited()
	table.change()
	w.run("enabled")
	expectEveryChange("made while the worker was stopped")

	table.change()
	b.killAndRestart()
	table.change()
	expectEveryChange("made around a kill of the broker")

	// Only now that it writes in transactions can the worker be killed and repeat nothing.
	w.Kill()
	table.change()
	w.run("enabled")
	table.change()
	expectEveryChange("made after a kill of the worker")

	w.await("the task to be shown as running", func() error { return w.taskRuns("accounts") })
	if pushed != nil {
		var received histories
		w.await("the changes to be pushed", func() (err error) {
			received, err = pushed.atLeast(table.want.count())
			return err
		})
		check(t, received.differenceFrom(inTopic))
	}
}

// accounts is a table in PostgreSQL, with the changes that Debezium must report for it.
type accounts struct {
	t        *testing.T
	postgres *peers.Postgres
	version  int
	deleted  [rows]bool
	want     histories
}

func newAccounts(t *testing.T) *accounts {
	postgres, err := peers.StartPostgres(t.Context(), "wal_level=logical")
	check(t, err)
	t.Cleanup(func() { postgres.Close() })
	a := &accounts{t: t, postgres: postgres, want: histories{}}
	check(t, postgres.Exec(t.Context(), fmt.Sprintf(`
		CREATE TABLE accounts (id int PRIMARY KEY, version int);
		INSERT INTO accounts SELECT generate_series(0, %d), 0`, rows-1)))
	for id := range rows {
		a.expect(id, "r 0")
	}
	return a
}

func (a *accounts) connector() map[string]string {
	host, port, _ := net.SplitHostPort(a.postgres.Addr)
	return map[string]string{
		"connector.class":    "io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name":        "pgoutput",
		"database.hostname":  host,
		"database.port":      port,
		"database.user":      "postgres",
		"database.dbname":    "postgres",
		"topic.prefix":       "bank",
		"table.include.list": "public.accounts",
	}
}

// change commits ten transactions, each of which inserts, updates or deletes every row.
func (a *accounts) change() {
	const transactions, deleteEvery = 10, 7
	for range transactions {
		a.version++
		var sql strings.Builder
		for id := range rows {
			switch {
			case a.deleted[id]:
				fmt.Fprintf(&sql, "INSERT INTO accounts VALUES (%d, %d);", id, a.version)
				a.expect(id, fmt.Sprint("c ", a.version))
				a.deleted[id] = false
			case (id+a.version)%deleteEvery == 0:
				fmt.Fprintf(&sql, "DELETE FROM accounts WHERE id = %d;", id)
				a.expect(id, "d", tombstone)
				a.deleted[id] = true
			default:
				fmt.Fprintf(&sql, "UPDATE accounts SET version = %d WHERE id = %d;", a.version, id)
				a.expect(id, fmt.Sprint("u ", a.version))
			}
		}
		check(a.t, a.postgres.Exec(a.t.Context(), sql.String()))
	}
}

func (a *accounts) expect(id int, changes ...string) {
	key := fmt.Sprintf(`{"id":%d}`, id)
	a.want[key] = append(a.want[key], changes...)
}

// summarize cuts each of Debezium's events down to its operation and the row's new version.
func summarize(t *testing.T, events histories) histories {
	changes := histories{}
	for key, values := range events {
		for _, value := range values {
			if value != tombstone {
				var event struct {
					Op    string
					After *struct{ Version int }
				}
				check(t, json.Unmarshal([]byte(value), &event))
				if value = event.Op; event.After != nil {
					value += fmt.Sprint(" ", event.After.Version)
				}
			}
			changes[key] = append(changes[key], value)
		}
	}
	return changes
}

// worker is Kafka Connect in distributed mode.
type worker struct {
	*jvm
	broker *broker
	rest   string
}

const workerProperties = `bootstrap.servers=%s
listeners=http://%s
exactly.once.source.support=%s
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
plugin.discovery=service_load
offset.flush.interval.ms=1000
scheduled.rebalance.max.delay.ms=0
session.timeout.ms=6000
heartbeat.interval.ms=1000
`

// Connect asks for three replicas unless it is told otherwise, which one node of Kafka refuses.
const oneReplica = `config.storage.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
`

// run starts the worker, with exactly-once for sources "enabled" or "disabled".
func (w *worker) run(exactlyOnce string) {
	w.t.Helper()
	path := filepath.Join(w.dir, "worker.properties")
	properties := fmt.Sprintf(workerProperties, w.broker.address, w.rest, exactlyOnce)
	if *onKafka {
		properties += oneReplica
	}
	check(w.t, os.WriteFile(path, []byte(properties), 0o600))
	w.start("org.apache.kafka.connect.cli.ConnectDistributed", path)
	w.await("the worker to start", func() error { return w.call(http.MethodGet, "/health", nil, new(any)) })
}

func (w *worker) putConnector(name string, config map[string]string) {
	w.t.Helper()
	body, err := json.Marshal(config)
	check(w.t, err)
	// A worker refuses changes while its group is rebalancing.
	w.await("the connector "+name, func() error { return w.call(http.MethodPut, "/connectors/"+name+"/config", body, new(any)) })
}

func (w *worker) taskRuns(connector string) error {
	type task struct{ State, Trace string }
	var status struct{ Tasks []task }
	if err := w.call(http.MethodGet, "/connectors/"+connector+"/status", nil, &status); err != nil {
		return err
	}
	if !slices.Equal(status.Tasks, []task{{State: "RUNNING"}}) {
		return fmt.Errorf("its tasks are %v", status.Tasks)
	}
	return nil
}

func (w *worker) call(method, path string, body []byte, answer any) error {
	request, err := http.NewRequestWithContext(w.t.Context(), method, "http://"+w.rest+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return json.Unmarshal(text, answer)
}
