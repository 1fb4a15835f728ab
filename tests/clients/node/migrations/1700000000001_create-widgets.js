// The test holds a migrator at the INSERT.
export function up(pgm) {
  pgm.sql("INSERT INTO runs VALUES ('create_widgets')");
  pgm.createTable("widgets", { id: "id" });
}
