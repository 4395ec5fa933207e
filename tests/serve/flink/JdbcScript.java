import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;

/** Runs statements through Flink's JDBC driver at the URL that it is given, and prints what they give. */
public class JdbcScript {
    public static void main(String[] args) throws SQLException {
        try (Connection connection = DriverManager.getConnection(args[0]);
                Statement statement = connection.createStatement()) {
            statement.execute("CREATE TABLE scores (name STRING, score INT)");
            statement.execute("INSERT INTO scores VALUES ('alice', 10), ('bob', 20), ('alice', 5)");
            // The driver closes none of these, and they are more than a session may have open.
            for (int i = 0; i < 33; i++) {
                statement.execute("SET 'table.local-time-zone' = 'Europe/Berlin'");
            }
            System.out.println(connection.getCatalog() + "." + connection.getSchema());
            print(connection.getMetaData().getCatalogs());
            statement.execute("SHOW TABLES");
            print(statement.getResultSet());

            // This stream never ends, so the client leaves it.
            try (ResultSet stream = statement.executeQuery("SELECT name FROM scores WHERE score = 20")) {
                stream.next();
                System.out.println(stream.getString("name"));
            }

            connection.setClientInfo("execution.runtime-mode", "batch");
            print(statement.executeQuery("SELECT name, SUM(score) FROM scores GROUP BY name ORDER BY name"));
            print(statement.executeQuery("""
                SELECT TRUE, CAST(1.1 AS FLOAT), CAST('NaN' AS DOUBLE), -0.50, 12345678901234567890.12345,
                  x'01ff', CAST(NULL AS INT), MAP['a', 1]"""));
            print(statement.executeQuery("""
                SELECT DATE '1969-12-31', TIME '01:02:03', TIMESTAMP '2020-01-02 03:04:00.120',
                  TO_TIMESTAMP_LTZ(1000, 3)"""));
            try {
                statement.executeQuery("SELECT scor FROM scores");
            } catch (RuntimeException error) {
                System.out.println(error.getCause().getMessage().contains("did you mean `score`?"));
            }
        }
    }

    private static void print(ResultSet rows) throws SQLException {
        while (rows.next()) {
            List<Object> values = new ArrayList<>();
            for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
                Object value = rows.getObject(column);
                values.add(value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : value);
            }
            System.out.println(values);
        }
        rows.close();
    }
}
