package sns

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"waybill/internal/broker/errs"
	"waybill/internal/door/common/awsapi"
	"waybill/internal/protocol/sqs"
)

const (
	tagPrefix        = notePrefix + "tag."
	maxTags          = 50
	maxTagKeyRunes   = 128
	maxTagValueRunes = 256
)

type tag struct{ Key, Value string }

func (t *topic) tags() map[string]string {
	all := map[string]string{}
	for name, value := range t.Notes {
		if key, ok := strings.CutPrefix(name, tagPrefix); ok {
			all[key] = value
		}
	}
	return all
}

func (t *topic) addTags(added []tag) error {
	if t.Notes == nil {
		t.Notes = map[string]string{}
	}
	seen := map[string]bool{}
	for _, tag := range added {
		switch {
		case tag.Key == "" || utf8.RuneCountInString(tag.Key) > maxTagKeyRunes || utf8.RuneCountInString(tag.Value) > maxTagValueRunes ||
			!sqs.IsText(tag.Key) || !sqs.IsText(tag.Value):
			return invalid("Tags Reason: The tag %s needs a key of 1 to %d characters, and a value of at most %d", awsapi.Quoted(tag.Key), maxTagKeyRunes, maxTagValueRunes)
		case seen[tag.Key]:
			return invalid("Duplicated keys are not allowed.")
		}
		seen[tag.Key], t.Notes[tagPrefix+tag.Key] = true, tag.Value
	}
	if len(t.tags()) > maxTags {
		return tagLimitExceeded.Errorf("Could not complete request: tag quota of per resource exceeded")
	}
	return nil
}

type tagsInput struct {
	ResourceARN string `query:"ResourceArn"`
	Tags        []tag
	TagKeys     []string
}

func (c *call) taggedTopic(in *tagsInput) (*topic, error) {
	t, err := c.topicAt(in.ResourceARN)
	if errors.Is(err, errs.ErrNotFound) {
		err = resourceNotFound.Errorf("Resource does not exist")
	}
	return t, err
}

// editTags has an empty result, whose element the SDKs look for.
func (c *call) editTags(in *tagsInput, edit func(*topic) error) (struct{}, error) {
	t, err := c.taggedTopic(in)
	if err == nil {
		_, err = c.editTopic(t.Name, edit)
	}
	return struct{}{}, err
}

func (c *call) tagResource(in *tagsInput) (struct{}, error) {
	return c.editTags(in, func(t *topic) error { return t.addTags(in.Tags) })
}

func (c *call) untagResource(in *tagsInput) (struct{}, error) {
	return c.editTags(in, func(t *topic) error {
		for _, key := range in.TagKeys {
			delete(t.Notes, tagPrefix+key)
		}
		return nil
	})
}

func (c *call) listTags(in *tagsInput) (result struct{ Tags members[tag] }, _ error) {
	t, err := c.taggedTopic(in)
	if err != nil {
		return result, err
	}
	all := t.tags()
	for _, key := range slices.Sorted(maps.Keys(all)) {
		result.Tags.Items = append(result.Tags.Items, tag{key, all[key]})
	}
	return result, nil
}
