import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Usage: GroupMember ADDRESS NAME PROTOCOL. See consumer_protocol_test.go for what it does. */
public class GroupMember implements ConsumerRebalanceListener {
    public static void main(String[] args) throws Exception {
        String name = args[1];
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "group.id", name, "group.protocol", args[2],
            "auto.offset.reset", "earliest", "enable.auto.commit", "false", "reconnect.backoff.max.ms", "100");
        Thread input = new Thread(() -> new Scanner(System.in).hasNext());
        input.setDaemon(true);
        input.start();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            if (args[2].equals("consumer")) {
                consumer.subscribe(new SubscriptionPattern(name + "(-.*)?"), new GroupMember());
            } else {
                consumer.subscribe(List.of(name), new GroupMember());
            }
            while (input.isAlive()) {
                var records = consumer.poll(Duration.ofMillis(100));
                records.forEach(record -> System.out.println("record " + record.value()));
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }

    private static void report(String what, Collection<TopicPartition> partitions) {
        partitions.forEach(p -> System.out.println(what + " " + p.partition()));
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        report("lost", partitions);
    }
}
