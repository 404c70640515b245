package sqs

import (
	"encoding/xml"
	"strings"
	"unicode/utf8"

	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

const (
	tagPrefix        = notePrefix + "tag."
	maxTags          = 50
	maxTagKeyRunes   = 128
	maxTagValueRunes = 256
)

// tags is a map that the Query protocol spells as a list of Key and Value.
type tags map[string]string

func (t tags) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return awsapi.EncodePairs(e, start, "Key", t)
}

func (q *queue) tags() tags {
	all := tags{}
	for name, value := range q.Notes {
		if key, ok := strings.CutPrefix(name, tagPrefix); ok {
			all[key] = value
		}
	}
	return all
}

func (q *queue) addTags(added tags) error {
	for key, value := range added {
		if key == "" || utf8.RuneCountInString(key) > maxTagKeyRunes || utf8.RuneCountInString(value) > maxTagValueRunes ||
			!sqs.IsText(key) || !sqs.IsText(value) {
			return invalidParameterValue.errorf("The tag %s is invalid. Reason: A key has 1 to %d characters, and a value at most %d.",
				quoted(key), maxTagKeyRunes, maxTagValueRunes)
		}
		q.Notes[tagPrefix+key] = value
	}
	if len(q.tags()) > maxTags {
		return invalidParameterValue.errorf("Too many tags added for queue %s: the limit is %d.", quoted(q.Name), maxTags)
	}
	return nil
}

type tagInput struct {
	queueRef
	Tags tags `query:"Tag"`
}

func (c *call) tagQueue(in *tagInput) error {
	return c.editQueue(func(q *queue) error {
		if len(in.Tags) == 0 {
			return missing("Tags")
		}
		return q.addTags(in.Tags)
	})
}

type untagInput struct {
	queueRef
	TagKeys []string `query:"TagKey"`
}

func (c *call) untagQueue(in *untagInput) error {
	if len(in.TagKeys) == 0 || len(in.TagKeys) > maxTags {
		return invalidParameterValue.errorf("TagKeys must hold 1 to %d keys.", maxTags)
	}
	return c.editQueue(func(q *queue) error {
		for _, key := range in.TagKeys {
			delete(q.Notes, tagPrefix+key)
		}
		return nil
	})
}

type tagsResult struct {
	Tags tags `json:",omitempty" xml:"Tag"`
}

func (c *call) listQueueTags(*queueRef) (*tagsResult, error) {
	return &tagsResult{c.queue.tags()}, nil
}
