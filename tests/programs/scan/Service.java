// An HTTP server that uses direct buffers and compression. Its argument is the port.
import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.util.concurrent.Executors;
import java.util.zip.GZIPOutputStream;

public class Service {
    static final ByteBuffer[] cache = new ByteBuffer[64];

    public static void main(String[] arguments) throws Exception {
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var server = HttpServer.create(address, 0);
        server.createContext("/", exchange -> {
            cache[(int) (Math.random() * cache.length)] = ByteBuffer.allocateDirect(20000);
            exchange.sendResponseHeaders(200, 0);
            try (var body = new GZIPOutputStream(exchange.getResponseBody())) {
                body.write(exchange.getRequestHeaders().entrySet().toString().getBytes());
            }
        });
        server.setExecutor(Executors.newFixedThreadPool(2));
        server.start();
    }
}
