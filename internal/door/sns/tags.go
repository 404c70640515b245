package sns

import (
	"errors"
	"maps"
	"slices"

	"waybill/internal/broker/errs"
	"waybill/internal/door/common/awsapi"
)

const tagPrefix = notePrefix + "tag."

type tag struct{ Key, Value string }

func (t *topic) tags() map[string]string { return awsapi.TagsIn(t.Notes, tagPrefix) }

func (t *topic) addTags(added []tag) error {
	if t.Notes == nil {
		t.Notes = map[string]string{}
	}
	seen := map[string]bool{}
	for _, tag := range added {
		switch {
		case !awsapi.IsTag(tag.Key, tag.Value):
			return invalid("Tags Reason: The tag %s needs a key of 1 to %d characters, and a value of at most %d", awsapi.Quoted(tag.Key), awsapi.MaxTagKeyRunes, awsapi.MaxTagValueRunes)
		case seen[tag.Key]:
			return invalid("Duplicated keys are not allowed.")
		}
		seen[tag.Key], t.Notes[tagPrefix+tag.Key] = true, tag.Value
	}
	if len(t.tags()) > awsapi.MaxTags {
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
