// node-pg-migrate: applies the migrations, after any other copy that is already at it.
import { fileURLToPath } from "node:url";
import { runner } from "node-pg-migrate";
import { step, url } from "./step.js";

console.log("starting");
const ran = await runner({
  databaseUrl: url,
  dir: fileURLToPath(new URL("migrations", import.meta.url)),
  direction: "up",
  migrationsTable: "pgmigrations",
  advisoryLockMode: "wait",
  log: () => {},
});
await step(`ran ${ran.length}`);
