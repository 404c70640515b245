package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"waybill/client"
	"waybill/internal/admin"
	"waybill/internal/door/common/rabbit"
	"waybill/internal/protocol/wire"
)

func newImportCommand() *cobra.Command {
	return parentCommand(&cobra.Command{Use: "import", Short: "Take over another broker's topology"}, newImportRabbitMQCommand())
}

// importedVhost is what became of one virtual host.
type importedVhost struct {
	Vhost string `json:"vhost"`
	admin.ImportReport
}

func newImportRabbitMQCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rabbitmq FILE",
		Short: "Declare the exchanges, queues, bindings and policies of a RabbitMQ definitions file",
		Long: `Declare the exchanges, queues, bindings and policies of a file from "rabbitmqctl export_definitions",
and list what could not be carried over. The virtual host "/" goes into your own namespace, and any
other into the namespace of its name. Nothing is deleted, and a second run changes nothing.
The exit status is 1 if anything was refused.`,
		Example: "  waybill import rabbitmq definitions.json",
	}
	only := cmd.Flags().String("vhost", "", "import only this virtual `host`, into your own namespace or --namespace")
	return remote(cmd, func(ctx context.Context, s *session, args []string) error {
		input, name, err := openInput(cmd, args[0])
		if err != nil {
			return err
		}
		defer input.Close()
		export, err := interruptibly(ctx, func() (*rabbit.Export, error) { return rabbit.ReadExport(input) })
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		namespaces, err := importTargets(export, *only, flagOrVariable(cmd, "namespace") != "")
		if err != nil {
			return err
		}
		imported := []importedVhost{}
		for _, vhost := range slices.Sorted(maps.Keys(namespaces)) {
			report, err := sendDefinitions(ctx, s.client, namespaces[vhost], export.Vhosts[vhost])
			if isAboutTheItem(err) || client.StatusOf(err) == http.StatusForbidden {
				report.Refused = []admin.Omission{{Kind: "virtual host", Name: vhost, Reason: err.Error()}}
			} else if err != nil {
				return err
			}
			imported = append(imported, importedVhost{vhost, report})
		}
		omitted := append([]admin.Omission{}, export.Omissions...)
		if err := s.show(map[string]any{"vhosts": imported, "omitted": omitted}, func() { printImport(s.output, imported, omitted) }); err != nil {
			return err
		}
		if slices.ContainsFunc(imported, func(v importedVhost) bool { return len(v.Refused) > 0 }) {
			return exitFailure
		}
		return nil
	})
}

// importTargets maps each virtual host to import to its namespace; empty is the session's.
func importTargets(export *rabbit.Export, only string, namespaceChosen bool) (map[string]string, error) {
	for vhost, defs := range export.Empty {
		// An empty virtual host is worth making only for its default queue type.
		if defs.SetsDefaultQueueType() && (vhost == only || only == "" && !namespaceChosen) {
			export.Vhosts[vhost] = defs
			delete(export.Empty, vhost)
		}
	}
	export.OmitEmpty()
	vhosts := slices.Sorted(maps.Keys(export.Vhosts))
	if only != "" {
		if !slices.Contains(vhosts, only) {
			return nil, misuse("the file has nothing in the virtual host %q, only in %q", only, vhosts)
		}
		return map[string]string{only: ""}, nil
	}
	targets := map[string]string{}
	for _, vhost := range vhosts {
		if targets[vhost] = rabbit.NamespaceOf(vhost); namespaceChosen && targets[vhost] != "" {
			return nil, misuse("with --namespace, choose one of the virtual hosts %q with --vhost", vhosts)
		}
	}
	return targets, nil
}

func sendDefinitions(ctx context.Context, c *client.Client, namespace string, defs *rabbit.Definitions) (report admin.ImportReport, err error) {
	body, err := json.Marshal(defs)
	if err != nil {
		return report, err
	}
	header := http.Header{"Content-Type": {"application/json"}}
	if namespace != "" {
		header.Set(wire.NamespaceHeader, namespace)
	}
	answer, err := c.Open(ctx, http.MethodPost, "/v1/import/rabbitmq", header, bytes.NewReader(body))
	if err != nil {
		return report, err
	}
	defer answer.Body.Close()
	err = json.NewDecoder(answer.Body).Decode(&report)
	return report, err
}

func printImport(out *output, imported []importedVhost, omitted []admin.Omission) {
	list := func(verdict string, omissions []admin.Omission) {
		for _, o := range omissions {
			out.linef("  %s: %s %s: %s", verdict, o.Kind, o.Name, o.Reason)
		}
	}
	for _, v := range imported {
		out.linef("virtual host %s: %s, %s and %s in place", v.Vhost,
			counted(v.Exchanges, "exchange"), counted(v.Queues, "queue"), counted(v.Bindings, "binding"))
		if v.Policies > 0 {
			out.linef("  policies in effect: %d", v.Policies)
		}
		list("refused", v.Refused)
		list("note", v.Omitted)
		printWarnings("virtual host "+v.Vhost+": ", v.Warnings)
	}
	if len(imported) == 0 {
		out.linef("the file has no exchanges, queues or bindings")
	}
	if len(omitted) > 0 {
		out.linef("not carried over:")
		list("left out", omitted)
	}
}
