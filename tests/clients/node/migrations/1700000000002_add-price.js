// Outside a transaction, so only the lock keeps the migrator on its backend.
export function up(pgm) {
  pgm.noTransaction();
  pgm.sql("INSERT INTO runs VALUES ('add_price')");
  pgm.addColumn("widgets", { price: "integer" });
}
