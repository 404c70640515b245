import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Usage: OrderCounts ADDRESS STATE_DIR. It joins each order to its customer's region, and counts the
 * orders of each region in each minute. It ends on any error that Streams does not handle itself.
 */
public class OrderCounts {
    public static void main(String[] args) {
        var streams = new KafkaStreams(topology(), settings(args[0], args[1]));
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    static Topology topology() {
        var builder = new StreamsBuilder();
        KTable<String, String> regions = builder.table("customers", Materialized.as("regions"));
        builder.<String, String>stream("orders")
            .leftJoin(regions, (order, region) -> region == null ? "nowhere" : region)
            .groupBy((customer, region) -> region, Grouped.as("by-region"))
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
            .count(Materialized.as("counts"))
            .toStream()
            .map((region, count) -> KeyValue.pair(region.key() + "@" + region.window().start(), count.toString()))
            .to("counts");
        return builder.build();
    }

    static Properties settings(String address, String stateDir) {
        var settings = new Properties();
        settings.put("bootstrap.servers", address);
        settings.put("application.id", "shop");
        settings.put("state.dir", stateDir);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // With no cache every order gives a result, so each count must go 1, 2, 3 with no gap or repeat.
        settings.put("statestore.cache.max.bytes", "0");
        settings.put("commit.interval.ms", "500");
        // The rest make things happen in seconds that would take minutes or days.
        settings.put("consumer.session.timeout.ms", "4000");
        settings.put("consumer.heartbeat.interval.ms", "500");
        settings.put("repartition.purge.interval.ms", "2000");
        settings.put("topic.segment.ms", "2000");
        settings.put("topic.max.compaction.lag.ms", "2000");
        settings.put("topic.min.cleanable.dirty.ratio", "0.01");
        return settings;
    }
}
