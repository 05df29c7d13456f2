import java.nio.ByteBuffer;
import java.util.ArrayList;

/** Keeps native memory from a Java method for each line of its input. */
public class Buffers {
    static final ArrayList<ByteBuffer> kept = new ArrayList<>();

    static void keepBuffer(int size) {
        kept.add(ByteBuffer.allocateDirect(size));
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("started");
        while (System.in.read() == '\n') {
            // The JVM names only the methods that it has compiled, which takes some calls.
            for (int turn = 0; turn < 1000; turn++) keepBuffer(1);
            for (int turn = 0; turn < 20; turn++) keepBuffer(777_777);
            System.out.println("allocated");
        }
    }
}
