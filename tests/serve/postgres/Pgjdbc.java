import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

/** Uses the server at a JDBC URL through pgjdbc. What it prints is in pgjdbc.out. */
public class Pgjdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], "java", arguments[1])) {
            connection.createStatement().execute(
                "CREATE TABLE items (shop STRING, id BIGINT, name VARCHAR(20), price DECIMAL(8, 2), "
                    + "sold BOOLEAN, picture BYTES, made DATE, seen TIMESTAMP(3), paid TIMESTAMP_LTZ(3), "
                    + "weight DOUBLE, sizes ARRAY<INT>, facts MAP<STRING, INT>, PRIMARY KEY (id, shop) NOT ENFORCED)");
            insert(connection);
            lookUp(connection);
            describe(connection.getMetaData());
            subscribe(connection);
            try {
                connection.createStatement().executeQuery("SELECT nam FROM items");
            } catch (SQLException error) {
                System.out.println(error.getSQLState() + " " + error.getMessage());
            }
        }
    }

    static void insert(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        PreparedStatement insert = connection.prepareStatement(
            "INSERT INTO items VALUES ('north', ?, ?, ?, ?, ?, ?, ?, ?, ?, ARRAY[1, 2], MAP['a', 1])");
        for (int id = 1; id <= 8; id++) {
            insert.setInt(1, id);
            insert.setString(2, id == 8 ? null : "item's " + id);
            insert.setBigDecimal(3, new BigDecimal("-10000.50"));
            insert.setBoolean(4, true);
            insert.setBytes(5, new byte[] {0, -1});
            insert.setDate(6, java.sql.Date.valueOf("2024-02-29"));
            insert.setTimestamp(7, Timestamp.valueOf("2024-02-29 10:11:12.5"));
            insert.setObject(8, OffsetDateTime.parse("2024-02-29T10:00:00+02:00"));
            insert.setDouble(9, 0.25);
            insert.addBatch();
        }
        System.out.println("inserted " + Arrays.toString(insert.executeBatch()));
        connection.commit();
        connection.setAutoCommit(true);
    }

    /** From its sixth use on, the driver keeps a statement on the server and asks for binary results. */
    static void lookUp(Connection connection) throws SQLException {
        PreparedStatement lookup = connection.prepareStatement("SELECT * FROM items WHERE id = ? AND shop = ?");
        for (int id = 1; id <= 8; id++) {
            lookup.setLong(1, id);
            lookup.setString(2, "north");
            ResultSet row = lookup.executeQuery();
            row.next();
            System.out.println(Arrays.asList(
                row.getObject("id"), row.getObject("name"), row.getObject("price"), row.getObject("sold"),
                Arrays.toString(row.getBytes("picture")), row.getObject("made"), row.getObject("seen"),
                row.getTimestamp("paid").toInstant(), row.getObject("weight"),
                Arrays.toString((Object[]) row.getArray("sizes").getArray()), row.getObject("facts")));
        }
        ResultSet span = connection.createStatement().executeQuery("SELECT INTERVAL '36' HOUR");
        span.next();
        System.out.println(span.getMetaData().getColumnTypeName(1) + " " + span.getObject(1));
    }

    static void describe(DatabaseMetaData catalog) throws SQLException {
        catalog.getConnection().createStatement().execute("CREATE VIEW item_names AS SELECT name FROM items");
        print(catalog.getCatalogs(), "TABLE_CAT");
        print(catalog.getSchemas(), "TABLE_SCHEM");
        print(catalog.getTables(null, null, "item%", null), "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE");
        print(catalog.getTables("default_catalog", "default%", "%", new String[] {"VIEW"}), "TABLE_NAME");
        print(catalog.getColumns(null, null, "items", "%"),
            "ORDINAL_POSITION", "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE");
        print(catalog.getPrimaryKeys(null, null, "items"), "KEY_SEQ", "COLUMN_NAME", "PK_NAME");
    }

    /** With a fetch size, and outside autocommit, the driver takes rows from a portal as they come. */
    static void subscribe(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        statement.setFetchSize(100);
        ResultSet changes = statement.executeQuery("SUBSCRIBE SELECT id FROM items WHERE id = 8");
        changes.next();
        System.out.println(changes.getString("op") + " " + changes.getLong("id"));
        connection.createStatement().executeUpdate("DELETE FROM items WHERE id = 8");
        changes.next();
        System.out.println(changes.getString("op") + " " + changes.getLong("id"));
        connection.commit();
        connection.setAutoCommit(true);

        statement.setQueryTimeout(1);
        try {
            statement.executeQuery("SUBSCRIBE SELECT id FROM items");
        } catch (SQLException error) {
            System.out.println(error.getSQLState() + " " + error.getMessage());
        }
    }

    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns) {
                values.add(rows.getString(column));
            }
            System.out.println(String.join(" | ", values));
        }
    }
}
