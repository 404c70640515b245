package sqstest

import (
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

var queueScenarios = []Scenario{
	{"a new queue has AWS's defaults", func(s *Session) {
		q := s.Create(rand.Text(), nil)
		got := q.Attributes()
		for name, want := range (Attributes{
			"VisibilityTimeout": "30", "DelaySeconds": "0", "MessageRetentionPeriod": "345600",
			"MaximumMessageSize": "1048576", "ReceiveMessageWaitTimeSeconds": "0", "FifoQueue": "", "RedrivePolicy": "",
		}) {
			s.Equal(name, got[name], want)
		}
		s.Equal("the ARN is "+got["QueueArn"], strings.HasPrefix(got["QueueArn"], "arn:aws:sqs:us-east-1:"), true)
		s.Equal("URL", s.Open(q.Name()).URL, q.URL)
	}},
	{"attributes are set and read back", func(s *Session) {
		q := s.FIFO()
		for _, pair := range [][2]string{
			{"VisibilityTimeout", "43200"}, {"DelaySeconds", "900"}, {"MessageRetentionPeriod", "60"},
			{"MaximumMessageSize", "1024"}, {"ReceiveMessageWaitTimeSeconds", "20"}, {"ContentBasedDeduplication", "false"},
			{"DeduplicationScope", "messageGroup"}, {"FifoThroughputLimit", "perMessageGroupId"}, {"KmsMasterKeyId", "alias/key"},
		} {
			s.OK(q.Set(pair[0], pair[1]))
			out, err := s.Client.GetQueueAttributes(s.Context(),
				&sqs.GetQueueAttributesInput{QueueUrl: q.URL, AttributeNames: []types.QueueAttributeName{types.QueueAttributeName(pair[0])}})
			s.OK(err)
			s.Equal("attributes", out.Attributes, Attributes{pair[0]: pair[1]})
		}
	}},
	{"creating a queue again succeeds unless an attribute differs", func(s *Session) {
		q := s.Standard()
		q.Send("kept")
		s.Equal("URL", s.Create(q.Name(), nil).URL, q.URL)
		s.Create(q.Name(), Attributes{"VisibilityTimeout": "600", "DelaySeconds": "0"})
		s.Refused(s.tryCreate(q.Name(), Attributes{"VisibilityTimeout": "601"}), "QueueAlreadyExists")
		q.Take("kept")
	}},
	{"queues are listed by prefix", func(s *Session) {
		prefix := rand.Text()
		s.Standard()
		want := []string{*s.Create(prefix+"a", nil).URL, *s.Create(prefix+"b", nil).URL}
		out, err := s.Client.ListQueues(s.Context(), &sqs.ListQueuesInput{QueueNamePrefix: &prefix})
		s.OK(err)
		s.Equal("queues", out.QueueUrls, want)
	}},
	{"queues are listed in pages", func(s *Session) {
		prefix := rand.Text()
		var want, got [][]string
		for _, name := range Numbered(prefix, 3) {
			want = append(want, []string{*s.Create(name, nil).URL})
		}
		pages := sqs.NewListQueuesPaginator(s.Client, &sqs.ListQueuesInput{QueueNamePrefix: &prefix, MaxResults: new(int32(1))})
		for pages.HasMorePages() {
			page, err := pages.NextPage(s.Context())
			s.OK(err)
			got = append(got, page.QueueUrls)
		}
		s.Equal("pages", got, want)
	}},
	{"tags are added, replaced and removed", func(s *Session) {
		created, err := s.Client.CreateQueue(s.Context(),
			&sqs.CreateQueueInput{QueueName: new(rand.Text()), Tags: map[string]string{"team": "a", "old": "x"}})
		s.OK(err)
		s.Must(s.Client.TagQueue(s.Context(), &sqs.TagQueueInput{QueueUrl: created.QueueUrl, Tags: map[string]string{"team": "é<&>", "empty": ""}}))
		s.Must(s.Client.UntagQueue(s.Context(), &sqs.UntagQueueInput{QueueUrl: created.QueueUrl, TagKeys: []string{"old", "absent"}}))
		out, err := s.Client.ListQueueTags(s.Context(), &sqs.ListQueueTagsInput{QueueUrl: created.QueueUrl})
		s.OK(err)
		s.Equal("tags", out.Tags, map[string]string{"team": "é<&>", "empty": ""})
	}},
	{"a purge takes visible, in-flight and delayed messages", func(s *Session) {
		q := s.Standard()
		q.Send("in flight")
		q.Take("in flight")
		q.Send("visible")
		s.Must(q.TrySend(sqs.SendMessageInput{DelaySeconds: 900}))
		q.WantCounts(1, 1, 1)
		s.OK(q.Purge())
		q.WantCounts(0, 0, 0)
	}},
	{"a deleted queue is gone", func(s *Session) {
		q := s.Standard()
		s.OK(q.Remove())
		s.Refused(Err(q.TrySend(sqs.SendMessageInput{})), NoQueue)
		s.Refused(Err(s.Client.GetQueueUrl(s.Context(), &sqs.GetQueueUrlInput{QueueName: new(q.Name())})), NoQueue)
	}},
	{"a redrive policy is read back, listed and removed", func(s *Session) {
		q, dead := s.Standard(), s.Standard()
		sources := func() []string {
			out, err := s.Client.ListDeadLetterSourceQueues(s.Context(), &sqs.ListDeadLetterSourceQueuesInput{QueueUrl: dead.URL})
			s.OK(err)
			return out.QueueUrls
		}
		s.OK(q.RedriveTo(dead, 3))
		var policy map[string]any
		s.OK(json.Unmarshal([]byte(q.Attributes()["RedrivePolicy"]), &policy))
		s.Equal("policy", policy, map[string]any{"deadLetterTargetArn": *dead.ARN(), "maxReceiveCount": 3.0})
		s.Equal("sources", sources(), []string{*q.URL})
		s.OK(q.Set("RedrivePolicy", ""))
		s.Equal("sources", len(sources()), 0)
	}},
}

func (s *Session) tryCreate(name string, attributes Attributes) error {
	return Err(s.Client.CreateQueue(s.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes}))
}
