package dashboard

import (
	"waybill/internal/admin"
	"waybill/internal/admin/audit"
	"waybill/internal/broker"
)

// pagesOf lists the pages that a server has, in the order of its navigation.
func pagesOf(config Config) []Page {
	const subscriptions = "Subscriptions"
	redrive, discard := repair{audit.Redrive}, repair{audit.Discard}
	pages := []Page{
		{Template: "overview.html", Section: subscriptions, Opens: true, Live: true, Load: loadOverview},
		{Path: "subscription", Template: "subscription.html", Section: subscriptions, Live: true, Load: loadSubscription},
		{Path: "records", Template: "records.html", Section: subscriptions, Live: true, Load: loadRecords},
		{Path: "blocked", Template: "blocked.html", Section: subscriptions, Load: loadBlocked},
		subscriptionEditor().creating(true).page("new-subscription", subscriptions),
		subscriptionEditor().page("edit-subscription", subscriptions),
		subscriptionEditor().rotating().page("rotate-subscription", subscriptions),
		subscriptionDeletion.page(subscriptions),
		{Path: "test-push", Template: "trial.html", Section: subscriptions, Load: testPushForm, Submit: sendTestPush},
		{Path: "pause", Submit: switchDelivery(audit.Pause, admin.Operator.Pause)},
		{Path: "resume", Submit: switchDelivery(audit.Resume, admin.Operator.Resume)},
		// Each of these three is a page that only counts, and a form on it that acts.
		{Path: "redrive", Template: "redrive.html", Section: subscriptions, Load: redrive.count, Submit: confirmed(redrive.act, redrive.count)},
		{Path: "discard", Template: "discard.html", Section: subscriptions, Load: discard.count, Submit: confirmed(discard.act, discard.count)},
		{Path: "replay", Template: "replay.html", Section: subscriptions, Load: countReplay, Submit: confirmed(replay, countReplay)},
		{Path: "correct", Template: "correct.html", Section: subscriptions, Load: loadCorrection, Submit: correct},
		{Path: "corrected-body", Load: downloadCorrectedBody},

		{Path: "topics", Template: "topics.html", Section: "Topics", Opens: true, Live: true, Load: loadTopics},
		{Path: "topic", Template: "topic.html", Section: "Topics", Live: true, Load: loadTopic},
		topicEditor().creating(false).page("new-topic", "Topics"),
		topicEditor().page("edit-topic", "Topics"),
		topicDeletion.page("Topics"),
		{Path: "publish", Template: "trial.html", Section: "Topics", Load: publishForm, Submit: publish},
		{Path: "event", Template: "event.html", Section: "Topics", Live: true, Load: loadEvent},
		{Path: "events", Template: "key.html", Section: "Topics", Live: true, Load: loadKey},
		{Path: "erase", Template: "erase.html", Section: "Topics", Load: countErasure, Submit: confirmed(erase, countErasure)},
		{Path: "erasure", Template: "erasure.html", Section: "Topics", Live: true, Load: loadErasure},
		{Path: "body", Load: downloadBody},
	}
	if config.Sources != nil {
		pages = append(pages,
			Page{Path: "sources", Template: "sources.html", Section: "Sources", Opens: true, Live: true, Load: loadSources},
			sourceEditor(config.Sources).page("edit-source", "Sources"),
			sourceEditor(config.Sources).rotating().page("rotate-source", "Sources"),
			sourceDeletion.page("Sources"),
			Page{Path: "pause-source", Submit: switchSource(true)},
			Page{Path: "resume-source", Submit: switchSource(false)})
	}
	pages = append(pages,
		Page{Path: "groups", Template: "groups.html", Section: "Groups", Opens: true, Live: true, Load: loadGroups},
		Page{Path: "group", Template: "group.html", Section: "Groups", Live: true, Load: loadGroup},
		Page{Path: "reset-group", Template: "reset-group.html", Section: "Groups", Load: previewGroupReset, Submit: resetGroup})
	pages = append(pages,
		Page{Path: "traffic", Template: "traffic.html", Section: "Traffic", Opens: true, Live: true, Load: loadTraffic},
		Page{Path: "close-connection", Submit: closeConnection})
	pages = append(pages, namespacePages()...)
	if config.Accounts != nil {
		pages = append(pages, userPages()...)
	}
	if _, clustered := config.Directory.(broker.Cluster); clustered {
		pages = append(pages, Page{Path: "nodes", Template: "nodes.html", Section: "Nodes", Opens: true, Live: true, WholeServer: true, Load: loadNodes})
	}
	return append(pages,
		Page{Path: "activity", Template: "activity.html", Section: "Activity", Opens: true, Live: true, Load: loadActivity},
		Page{Path: "lab", Template: "lab.html", Section: "Lab", Opens: true, Load: loadLab},
		Page{Path: "search", Template: "search.html", Load: search})
}
