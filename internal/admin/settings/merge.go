package settings

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// mergePatch is RFC 7396, except that names match in any letter case, as they do in a put.
func mergePatch(target, patch any) any {
	changes, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	object, _ := target.(map[string]any)
	merged := maps.Clone(object)
	if merged == nil {
		merged = map[string]any{}
	}
	for name, change := range changes {
		var old any
		for existing, value := range object {
			if strings.EqualFold(existing, name) {
				old = value
				delete(merged, existing)
			}
		}
		if change != nil {
			merged[name] = mergePatch(old, change)
		}
	}
	return merged
}

// differences names the fields in which two objects differ.
func differences(prefix string, before, after map[string]any) (fields []string) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		old, wasObject := before[name].(map[string]any)
		now, isObject := after[name].(map[string]any)
		if wasObject && isObject {
			fields = append(fields, differences(prefix+name+".", old, now)...)
		} else if !reflect.DeepEqual(before[name], after[name]) {
			fields = append(fields, prefix+name)
		}
	}
	return fields
}
