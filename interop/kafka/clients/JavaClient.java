import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Usage: JavaClient ADDRESS TOPIC COUNT [NAME=VALUE...]. See clients_test.go for what it prints. */
public class JavaClient {
    private static final Properties shared = new Properties();
    private static final Duration POLL = Duration.ofMillis(100);

    public static void main(String[] args) throws Exception {
        String topic = args[1];
        shared.put("bootstrap.servers", args[0]);
        for (String setting : List.of(args).subList(3, args.length)) {
            String[] pair = setting.split("=", 2);
            shared.put(pair[0], pair[1]);
        }
        shared.put("key.serializer", StringSerializer.class);
        shared.put("value.serializer", StringSerializer.class);
        shared.put("key.deserializer", StringDeserializer.class);
        shared.put("value.deserializer", StringDeserializer.class);

        produce(topic);
        consume(topic, Integer.parseInt(args[2]));
    }

    private static Properties with(Map<String, String> settings) {
        Properties all = new Properties();
        all.putAll(shared);
        all.putAll(settings);
        return all;
    }

    private static void produce(String topic) throws Exception {
        for (String codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            try (var producer = new KafkaProducer<String, String>(with(Map.of("compression.type", codec)))) {
                producer.send(new ProducerRecord<>(topic, codec, codec.repeat(100))).get();
            }
        }
    }

    private static void consume(String topic, int count) {
        var settings = Map.of(
            "group.id", topic, "auto.offset.reset", "earliest", "enable.auto.commit", "false",
            "partition.assignment.strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor");
        try (var consumer = new KafkaConsumer<String, String>(with(settings))) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(POLL)) {
                    System.out.println("record " + record.key() + " " + record.value());
                    count--;
                }
            }
            consumer.commitSync();
        }
    }
}
