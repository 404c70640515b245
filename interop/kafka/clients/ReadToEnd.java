import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Usage: ReadToEnd ADDRESS TOPIC. Prints the keys of partition 0, and stops as a restore of state does: by its position. */
public class ReadToEnd {
    public static void main(String[] args) {
        var partition = new TopicPartition(args[1], 0);
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "auto.offset.reset", "earliest", "enable.metrics.push", false);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.print(record.key() + " "));
            }
        }
    }
}
