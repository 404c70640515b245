package sqs

import (
	"encoding/xml"

	"waybill/internal/door/common/awsapi"
)

const tagPrefix = notePrefix + "tag."

// tags is a map that the Query protocol spells as a list of Key and Value.
type tags map[string]string

func (t tags) MarshalXML(e *xml.Encoder, start xml.StartElement) error {
	return awsapi.EncodePairs(e, start, "Key", t)
}

func (q *queue) tags() tags { return awsapi.TagsIn(q.Notes, tagPrefix) }

func (q *queue) addTags(added tags) error {
	for key, value := range added {
		if !awsapi.IsTag(key, value) {
			return invalidParameterValue.errorf("The tag %s is invalid. Reason: A key has 1 to %d characters, and a value at most %d.",
				quoted(key), awsapi.MaxTagKeyRunes, awsapi.MaxTagValueRunes)
		}
		q.Notes[tagPrefix+key] = value
	}
	if len(q.tags()) > awsapi.MaxTags {
		return invalidParameterValue.errorf("Too many tags added for queue %s: the limit is %d.", quoted(q.Name), awsapi.MaxTags)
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
	if len(in.TagKeys) == 0 || len(in.TagKeys) > awsapi.MaxTags {
		return invalidParameterValue.errorf("TagKeys must hold 1 to %d keys.", awsapi.MaxTags)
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
