import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;

import org.apache.kafka.common.utils.Exit;

/**
 * Runs Kafka's own tools one after another in one JVM, which saves starting one for each. Each line
 * of input is a class and its arguments. What a tool prints is followed by a line "exit CODE".
 */
public class AdminTools {
    /** Takes the place of a tool's exit. Tools catch any Throwable, so only the first code counts. */
    static class Exited extends Error {}

    static Integer code;

    public static void main(String[] ignored) throws Exception {
        System.setErr(System.out);
        Exit.setExitProcedure((status, message) -> {
            if (code == null) code = status;
            throw new Exited();
        });
        for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            String[] words = line.split(" ");
            code = null;
            try {
                var main = Class.forName(words[0]).getDeclaredMethod("main", String[].class);
                main.setAccessible(true);
                main.invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
            } catch (ReflectiveOperationException e) {
                if (code == null) {
                    e.printStackTrace();
                    code = 1;
                }
            }
            System.out.println("\nexit " + (code == null ? 0 : code));
        }
        System.exit(0);
    }
}
