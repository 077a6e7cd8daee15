package bench;

import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** The least that a Connect sink for Redis can do: one pipeline of SET and DEL for each poll. */
public final class RedisSink extends SinkConnector {
    private static final String VERSION = "0";

    private Map<String, String> settings;

    @Override
    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int tasks) {
        return Collections.nCopies(tasks, settings);
    }

    @Override
    public Class<? extends Task> taskClass() {
        return Writer.class;
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public String version() {
        return VERSION;
    }

    @Override
    public void stop() {}

    /** Stores each row as JSON under the prefix and its id. */
    public static final class Writer extends SinkTask {
        private static final int TIMEOUT_MS = 30_000;

        private final JsonConverter json = new JsonConverter();
        private Jedis redis;
        private String prefix;

        @Override
        public void start(Map<String, String> settings) {
            json.configure(Map.of("schemas.enable", "false"), false);
            redis = new Jedis(URI.create(settings.get("redis.url")), TIMEOUT_MS);
            prefix = settings.get("key.prefix");
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            try (Pipeline pipeline = redis.pipelined()) {
                for (SinkRecord record : records) {
                    byte[] key = (prefix + id(record.key())).getBytes(StandardCharsets.UTF_8);
                    if (record.value() == null) {
                        pipeline.del(key);
                    } else {
                        pipeline.set(key, json.fromConnectData(record.topic(), record.valueSchema(), record.value()));
                    }
                }
            }
        }

        private static Object id(Object key) {
            return key instanceof Struct struct ? struct.get("id") : ((Map<?, ?>) key).get("id");
        }

        @Override
        public String version() {
            return VERSION;
        }

        @Override
        public void stop() {
            if (redis != null) {
                redis.close();
            }
        }
    }
}
