// JDBC with HikariCP: a lock on one pooled connection, and server-side prepared statements on the others.

import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.net.URI;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import org.postgresql.PGStatement;

final class Holder {
    public static void main(String[] arguments) throws IOException, SQLException {
        try (HikariDataSource pool = pool(); Connection holder = pool.getConnection()) {
            check(call(holder, "pg_try_advisory_lock"), "the lock is free");
            try (ResultSet pid = holder.createStatement().executeQuery("SELECT pg_backend_pid()")) {
                pid.next();
                step("held " + pid.getInt(1));
            }

            boolean isPreparedOnServer = false;
            for (int n = 1; n <= 100; n += 2) {
                isPreparedOnServer |= work(pool, n);
            }
            check(isPreparedOnServer, "the driver prepared the INSERT on the server");
            step("worked");

            check(call(holder, "pg_advisory_unlock"), "the lock was still held");
            step("released");
        }
    }

    /** Inserts n and n + 1 in a batch. Tells whether the driver now uses a named statement. */
    private static boolean work(HikariDataSource pool, int n) throws SQLException {
        try (Connection worker = pool.getConnection();
                PreparedStatement insert = worker.prepareStatement("INSERT INTO work (n) VALUES (?)")) {
            check(!call(worker, "pg_try_advisory_lock"), "the lock is taken");
            worker.setAutoCommit(false);
            for (int value = n; value <= n + 1; value++) {
                insert.setInt(1, value);
                insert.addBatch();
            }
            insert.executeBatch();
            worker.commit();
            return insert.unwrap(PGStatement.class).isUseServerPrepare();
        }
    }

    private static boolean call(Connection connection, String lockFunction) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement("SELECT " + lockFunction + "(?)")) {
            statement.setLong(1, 42);
            ResultSet result = statement.executeQuery();
            return result.next() && result.getBoolean(1);
        }
    }

    private static HikariDataSource pool() {
        URI url = URI.create(System.getenv("DATABASE_URL"));
        String[] login = url.getUserInfo().split(":");
        HikariDataSource pool = new HikariDataSource();
        pool.setJdbcUrl("jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath());
        pool.setUsername(login[0]);
        pool.setPassword(login[1]);
        pool.setMaximumPoolSize(5);
        return pool;
    }

    private static void check(boolean condition, String claim) {
        if (!condition) {
            throw new AssertionError("not so: " + claim);
        }
    }

    /** Reports a step, and waits for leave to go on. */
    private static void step(String line) throws IOException {
        System.out.println(line);
        System.in.read();
    }
}
