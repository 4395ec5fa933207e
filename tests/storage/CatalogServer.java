import java.io.File;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.iceberg.Files;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.io.OutputFile;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

/**
 * Serves Iceberg's REST servlet on 127.0.0.1, since Iceberg's own launcher listens on every interface.
 * catalog.sh runs it with the arguments PORT SQLITE_FILE WAREHOUSE [S3_PORT].
 */
public class CatalogServer {
  public static void main(String[] args) throws Exception {
    Map<String, String> options = new HashMap<>();
    options.put("uri", "jdbc:sqlite:" + args[1]);
    // With one connection, concurrent commits never find SQLite locked.
    options.put("clients", "1");
    options.put("jdbc.schema-version", "V1");
    options.put("warehouse", args[2]);
    JdbcCatalog catalog;
    if (args.length > 3) {
      options.put("io-impl", "org.apache.iceberg.aws.s3.S3FileIO");
      options.put("s3.endpoint", "http://127.0.0.1:" + args[3]);
      options.put("s3.path-style-access", "true");
      options.put("s3.access-key-id", "admin");
      options.put("s3.secret-access-key", "admin-secret");
      options.put("client.region", "us-east-1");
      catalog = new JdbcCatalog();
    } else {
      catalog = new JdbcCatalog(ignored -> new LocalFiles(), null, true);
    }
    catalog.initialize("test", options);

    ServletContextHandler context = new ServletContextHandler();
    context.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(context);
    server.start();
    System.out.println("Catalog started");
    server.join();
  }

  /** Iceberg's own FileIO for local folders needs Hadoop's jars. */
  static class LocalFiles implements FileIO {
    private static File file(String location) {
      return new File(location.replaceFirst("^file:", ""));
    }

    @Override
    public InputFile newInputFile(String location) {
      return Files.localInput(file(location));
    }

    @Override
    public OutputFile newOutputFile(String location) {
      return Files.localOutput(file(location));
    }

    @Override
    public void deleteFile(String location) {
      file(location).delete();
    }

    @Override
    public Map<String, String> properties() {
      return Map.of();
    }
  }
}
