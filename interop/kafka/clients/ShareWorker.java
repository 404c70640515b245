import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Usage: ShareWorker ADDRESS TOPIC DELIVERIES. See share_scenarios_test.go for what it does. */
public class ShareWorker {
    public static void main(String[] args) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "group.id", args[1], "share.acknowledgement.mode", "explicit",
            "fetch.max.wait.ms", "100", "enable.metrics.push", "false");
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            boolean renewed = false;
            for (int left = Integer.parseInt(args[2]); left > 0; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    int count = record.deliveryCount().get();
                    if (record.value().equals("slow") && !renewed) {
                        // The next poll returns it again.
                        consumer.acknowledge(record, AcknowledgeType.RENEW);
                        renewed = true;
                        continue;
                    }
                    consumer.acknowledge(record, verdict(record.value(), count));
                    System.out.println(record.value() + " " + count);
                    left--;
                }
                consumer.commitSync().values().forEach(failure -> failure.ifPresent(e -> {
                    throw e;
                }));
            }
        }
    }

    private static AcknowledgeType verdict(String value, int count) {
        if (value.equals("bad")) {
            return AcknowledgeType.REJECT;
        }
        boolean fails = value.equals("hopeless") || value.equals("flaky") && count == 1;
        return fails ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
    }
}
