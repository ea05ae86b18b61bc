import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Accepts a topic setting only if "name=value" matches the regular expression in the file "allowed-settings". */
public final class TopicPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        if (!request.topic().startsWith("__")) {
            validateSettings(request.configs());
        }
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        validateSettings(request.configs());
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}

    private static void validateSettings(Map<String, String> settings) {
        try {
            var allowed = Files.readString(Path.of("allowed-settings"));
            settings.forEach((name, value) -> {
                if (!(name + "=" + value).matches(allowed)) {
                    throw new PolicyViolationException("The policy forbids " + name + "=" + value);
                }
            });
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
