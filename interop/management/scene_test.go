package management_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// scene makes each request of RabbitMQ and of Waybill, and fails if their answers differ.
type scene struct {
	*testing.T
	// sides are RabbitMQ and then Waybill.
	sides       []*side
	credentials string
	// ownWords lets the reason in an error differ.
	ownWords bool
	headers  []string
}

type side struct {
	broker
	// names are what only this broker calls something, by the {placeholder} that stands for it in paths and answers.
	names map[string]string
	vhost string
}

func newScene(t *testing.T, brokers []broker, vhost string) scene {
	s := scene{T: t, credentials: "guest:guest"}
	for _, b := range brokers {
		s.sides = append(s.sides, &side{b, map[string]string{}, vhost})
	}
	if vhost != "/" {
		s.do("PUT vhosts/{v}", `{}`, 201)
	}
	return s
}

func (s scene) as(credentials string) scene { s.credentials = credentials; return s }
func (s scene) inOwnWords() scene           { s.ownWords = true; return s }
func (s scene) with(header ...string) scene { s.headers = header; return s }

func (s scene) ask(on *side, request, body string) answer {
	s.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(request, "{v}", url.PathEscape(on.vhost)), " ")
	for placeholder, name := range on.names {
		path = strings.ReplaceAll(path, placeholder, url.PathEscape(name))
	}
	a := on.request(s.T, s.credentials, method, path, strings.ReplaceAll(body, "{v}", on.vhost), s.headers...)
	a.text = strings.ReplaceAll(a.text, `\u003e`, ">")
	for placeholder, name := range on.names {
		a.text = strings.ReplaceAll(a.text, name, placeholder)
	}
	return a
}

// do makes a request on both. Both must give the status, and hold each piece of JSON in want.
// A GET is repeated until they do.
func (s scene) do(request, body string, status int, want ...string) []answer {
	s.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		answers := []answer{s.ask(s.sides[0], request, body), s.ask(s.sides[1], request, body)}
		found := s.differences("", answers[0].decoded(), answers[1].decoded())
		for i, a := range answers {
			if a.status != status {
				found = append(found, fmt.Sprintf("%s gave %d and not %d: %.300s", s.sides[i].name, a.status, status, a.text))
			}
			for _, piece := range want {
				if !holds(a.decoded(), answer{text: piece}.decoded()) {
					found = append(found, fmt.Sprintf("%s lacks %s: %.600s", s.sides[i].name, piece, a.text))
				}
			}
		}
		if len(found) == 0 {
			return answers
		}
		// One failure is enough to wait for.
		if !strings.HasPrefix(request, http.MethodGet) || time.Now().After(deadline) || s.Failed() && time.Until(deadline) < patience-time.Second {
			s.Errorf("%s\n%s", request, strings.Join(slices.Compact(slices.Sorted(slices.Values(found))), "\n"))
			return answers
		}
	}
}

func (s scene) get(path string, want ...string) {
	s.Helper()
	s.do("GET "+path, "", http.StatusOK, want...)
}

// holds reports whether got has all that want has. Lists must be of one length.
func holds(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		got, ok := got.(map[string]any)
		for name := range want {
			ok = ok && holds(got[name], want[name])
		}
		return ok
	case []any:
		got, ok := got.([]any)
		return ok && slices.EqualFunc(got, want, holds)
	case json.Number:
		a, _ := want.Float64()
		number, ok := got.(json.Number)
		b, _ := number.Float64()
		return ok && a == b
	}
	return got == want
}

func set(names string) map[string]bool {
	all := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		all[name] = true
	}
	return all
}

// leftOut is every field that RabbitMQ may give and Waybill does not. docs/management.md describes them.
var leftOut = set(`
	garbage_collection reductions reductions_details erlang_version erlang_full_version crypto_lib_version pending_raft_commands
	memory storage_version cached_segments internal_owner disk_reads disk_reads_details disk_writes disk_writes_details
	leader members online open_files segments publishers readers delivery_limit
	messages_dlx message_bytes_dlx messages_ready_high messages_ready_normal messages_ready_returned
	messages_paged_out messages_persistent messages_ram messages_ready_ram messages_unacknowledged_ram
	message_bytes message_bytes_paged_out message_bytes_persistent message_bytes_ram message_bytes_ready message_bytes_unacknowledged
	recv_cnt recv_oct recv_oct_details send_cnt send_oct send_oct_details send_pend
	idle_since consumer_capacity consumer_utilisation owner_pid_details
	ssl_cipher ssl_hash ssl_key_exchange ssl_protocol peer_cert_issuer peer_cert_subject peer_cert_validity
	acks_uncommitted messages_uncommitted
	incoming outgoing deliveries publishes publish_out publish_out_details churn_rates
	deliver deliver_details deliver_no_ack deliver_no_ack_details get get_details get_empty get_empty_details get_no_ack get_no_ack_details
	message_stats.confirm confirm_details drop_unroutable drop_unroutable_details return_unroutable return_unroutable_details
	password_hash hashing_algorithm is_internal_user limits user_who_performed_action protected_from_deletion explanation original_cluster_name
	cluster_tags node_tags contexts enable_queue_totals is_op_policy_updating_enabled sample_retention_policies statistics_db_event_queue
`)

// ownValues are the fields whose values name a machine, a moment or a product. Only their types must agree.
var ownValues = set(`node rate host port peer_port connected_at cluster_name product_name product_version rabbitmq_version rabbit_version
	management_version listeners exchange_types cluster_state uptime mem_used mem_limit disk_free disk_free_limit processors ports protocols global_parameters`)

func lastName(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

// differences lists where Waybill's answer departs from RabbitMQ's.
func (s scene) differences(path string, rabbit, waybill any) (found []string) {
	name := lastName(path)
	switch theirs := rabbit.(type) {
	case map[string]any:
		if ours, ok := waybill.(map[string]any); ok && !ownValues[name] {
			return s.fieldDifferences(path, theirs, ours)
		}
	case []any:
		ours, ok := waybill.([]any)
		theirs = slices.DeleteFunc(theirs, func(item any) bool { return holds(item, map[string]any{"name": "amq.rabbitmq.log"}) })
		if name == "consumer_details" {
			// RabbitMQ has these in no order.
			tag := func(consumer any) string { return fmt.Sprint(consumer.(map[string]any)["consumer_tag"]) }
			slices.SortFunc(theirs, func(a, b any) int { return strings.Compare(tag(a), tag(b)) })
		}
		if ok && len(ours) == len(theirs) && !ownValues[name] {
			for i := range theirs {
				found = append(found, s.differences(path, theirs[i], ours[i])...)
			}
			return found
		}
	}
	switch {
	case ownValues[name] && reflect.TypeOf(rabbit) == reflect.TypeOf(waybill):
	case name == "reason" && s.ownWords:
	case reflect.DeepEqual(rabbit, waybill):
	default:
		theirs, _ := json.Marshal(rabbit)
		ours, _ := json.Marshal(waybill)
		found = append(found, fmt.Sprintf("%s: RabbitMQ %.400s, Waybill %.400s", path, theirs, ours))
	}
	return found
}

func (s scene) fieldDifferences(path string, rabbit, waybill map[string]any) (found []string) {
	both := maps.Clone(rabbit)
	maps.Copy(both, waybill)
	for name := range both {
		theirs, ours := rabbit[name], waybill[name]
		switch {
		case ours == nil && (leftOut[name] || leftOut[lastName(path)+"."+name]):
		// Only RabbitMQ has the exchange amq.rabbitmq.log, internal queues, and rates for channels and streams.
		case lastName(path) == "object_totals" && name == "exchanges":
		case ours == nil && name == "internal" && rabbit["exclusive"] != nil:
		case ours == nil && name == "message_stats" && rabbit["connection_details"] != nil:
		case ours == nil && strings.HasSuffix(name, "_details") && rabbit["type"] == "stream":
		// An exported user carries the rights that RabbitMQ's fields cannot express.
		case theirs == nil && path == ".users" && name == "waybill":
		// RabbitMQ has no figure for what has not happened yet, and tools read that as zero.
		case theirs == nil && isZero(ours), ours == nil && name == "message_stats" && isZero(theirs):
		default:
			found = append(found, s.differences(path+"."+name, theirs, ours)...)
		}
	}
	return found
}

func isZero(value any) bool {
	fields, isObject := value.(map[string]any)
	for _, field := range fields {
		if !isZero(field) {
			return false
		}
	}
	return isObject || holds(value, json.Number("0"))
}
