import com.mongodb.client.MongoClients;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.bson.Document;

/**
 * Runs MongoDB commands, one Extended JSON document a line, from standard input. The server's
 * package has no shell, and Debezium brings the driver. Arguments: URL DATABASE.
 */
final class MongoCommands {
  public static void main(String[] args) {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (var client = MongoClients.create(args[0])) {
      var database = client.getDatabase(args[1]);
      input.lines().filter(line -> !line.isBlank()).forEach(line -> {
        var reply = database.runCommand(Document.parse(line));
        if (reply.containsKey("writeErrors")) {
          throw new IllegalStateException(line + " failed: " + reply.toJson());
        }
      });
    }
  }
}
