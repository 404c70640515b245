import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: Transact ADDRESS TOPIC. See transaction_clients_test.go for what it does. */
public class Transact {
    public static void main(String[] args) throws Exception {
        String topic = args[1];
        Properties settings = new Properties();
        settings.putAll(Map.of(
            "bootstrap.servers", args[0], "transactional.id", topic, "group.id", topic, "enable.metrics.push", "false",
            "isolation.level", "read_committed", "auto.offset.reset", "earliest", "enable.auto.commit", "false"));
        try (var first = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
             var second = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
             var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            first.initTransactions();
            write(first, topic, "aborted");
            first.abortTransaction();
            write(first, topic, "committed");
            first.commitTransaction();
            write(first, topic, "zombie");
            second.initTransactions();
            try {
                first.commitTransaction();
            } catch (KafkaException e) {
                System.out.println("fenced");
            }

            consumer.subscribe(List.of(topic));
            var read = next(consumer);
            var partition = new TopicPartition(topic, 0);
            write(second, topic, "after-" + read.value());
            second.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(read.offset() + 1)), consumer.groupMetadata());
            second.commitTransaction();
            next(consumer);
            System.out.println("offset " + consumer.committed(consumer.assignment()).get(partition).offset());
        }
    }

    private static void write(KafkaProducer<String, String> producer, String topic, String value) throws Exception {
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(topic, "key", value)).get();
    }

    private static ConsumerRecord<String, String> next(KafkaConsumer<String, String> consumer) {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        while (records.isEmpty()) {
            consumer.poll(Duration.ofMillis(100)).forEach(records::add);
        }
        records.forEach(record -> System.out.println("read " + record.value() + " at " + record.offset()));
        return records.get(0);
    }
}
