package kafka

import (
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"waybill/internal/access/auth"
	"waybill/internal/admin/scope"
	"waybill/internal/broker"
	"waybill/internal/broker/errs"
)

// logDir stands for the namespace's share of the store. A real path would tell tenants about the machine.
func (r *request) logDir() string { return "/waybill/" + r.ns.Name() }

func (r *request) describeLogDirs(req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) {
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = r.logDir()
	// A client that was forwarded has asked another node, which has no replicas. Tools add up all the nodes.
	if _, forwarded := r.socket.(broker.ForwardedConn); !forwarded {
		var err error
		dir.Topics, err = r.partitionSizes(req.Topics)
		dir.ErrorCode = topicCodes.of(err)
	}
	// All namespaces share the disk, so it is shown only to those who may see them all.
	if r.cfg.Disk != nil && r.user.Namespace == auth.AllNamespaces {
		if disk, err := r.cfg.Disk(); err == nil {
			dir.TotalBytes, dir.UsableBytes = int64(disk.TotalBytes), int64(disk.FreeBytes)
		}
	}
	resp.Dirs = append(resp.Dirs, dir)
}

// partitionSizes takes nil for all topics, and leaves out what does not exist.
func (r *request) partitionSizes(asked []kmsg.DescribeLogDirsRequestTopic) (sizes []kmsg.DescribeLogDirsResponseDirTopic, _ error) {
	wanted := map[string][]int32{}
	for _, t := range asked {
		wanted[t.Topic] = append(wanted[t.Topic], t.Partitions...)
	}
	names := slices.Sorted(maps.Keys(wanted))
	if asked == nil {
		var err error
		if names, err = r.topicNames(); err != nil {
			return nil, err
		}
	}
	for _, name := range scope.Only(r.user, auth.AnyRole, auth.Topic, names, itself) {
		partitions, err := r.ns.Logs.Partitions(name)
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
		out := kmsg.DescribeLogDirsResponseDirTopic{Topic: name}
		for i, bounds := range partitions {
			if asked == nil || slices.Contains(wanted[name], int32(i)) {
				out.Partitions = append(out.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(i), Size: bounds.Bytes})
			}
		}
		if len(out.Partitions) > 0 {
			sizes = append(sizes, out)
		}
	}
	return sizes, nil
}
