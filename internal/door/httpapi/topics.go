package httpapi

import (
	"context"
	"net/http"

	"waybill/client"
	"waybill/internal/access/auth"
	"waybill/internal/admin"
	"waybill/internal/admin/settings"
	"waybill/internal/broker/catalog"
	"waybill/internal/broker/log"
)

const topicPath = "/v1/topics/{topic}"

func topicRoutes(s *Server) {
	topics := resource[catalog.Topic, client.Topic]{
		Kind: settings.Topics, getSummary: "Get a topic", show: showTopic,
		withWarnings: func(t *client.Topic, warnings []string) { t.Warnings = warnings },
	}
	handle(s, Route{Method: http.MethodGet, Path: "/v1/topics", ID: "list-topics", Summary: "List topics", Role: auth.View}, listTopics)
	topics.addRoutes(s, topicPath)
	handle(s, Route{Method: http.MethodDelete, Path: topicPath, ID: "delete-topic", Summary: "Delete a topic and the bindings to it", Role: auth.Admin},
		func(ctx context.Context, c *Caller, in *struct {
			ExpectQuery
			IfUnused bool `query:"if_unused" doc:"Refuse while anything is bound to it."`
		}) (noContent, error) {
			return noContent{}, s.operator(c).DeleteTopic(ctx, c.name, in.IfUnused, in.limit())
		})
}

func listTopics(_ context.Context, c *Caller, in *PageQuery) (page client.TopicPage, _ error) {
	all, err := c.Namespace.Topics.List()
	if err == nil {
		page.Topics, page.Next, err = showPage(c, all, *in, func(t catalog.Topic) string { return t.Name }, showTopic)
	}
	return page, err
}

func showTopic(c *Caller, t catalog.Topic) (client.Topic, error) {
	shape := settings.Topics.Shape(t)
	shape.Name, shape.CreatedAt, shape.Stats = t.Name, t.CreatedAt.UTC(), &client.TopicStats{}
	shape.MadeBy, shape.DoorSettings = admin.TopicMaker(&t), admin.TopicDoorSettings(&t)
	shape.Stats.FilterFailures = c.Namespace.whole.Topics.FilterFailures(t.Name)
	partitions, err := c.Namespace.Logs.Partitions(t.Name)
	for i, p := range partitions {
		shape.Stats.Events += p.Events()
		shape.Stats.Bytes += p.Bytes
		shape.Stats.Partitions = append(shape.Stats.Partitions, client.Partition{Partition: int32(i), Start: p.Start, End: p.End, Bytes: p.Bytes})
	}
	if t.Compact && err == nil {
		var progress []log.CompactionProgress
		progress, err = c.Namespace.Logs.Compaction(t.Name)
		for i, p := range progress[:min(len(progress), len(partitions))] {
			shape.Stats.Partitions[i].Compaction, shape.Stats.Partitions[i].UncompactedBytes = string(p.State), p.DirtyBytes
		}
	}
	return shape, err
}
