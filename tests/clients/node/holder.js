// node-postgres: a lock held idle on one pooled connection while work runs on the others.
import assert from "node:assert/strict";
import pg from "pg";
import { step, url } from "./step.js";

const pool = new pg.Pool({ connectionString: url, max: 8 });
const holder = await pool.connect();
const taken = await holder.query("SELECT pg_try_advisory_lock($1) AS ok", [42]);
assert.equal(taken.rows[0].ok, true);
await step(`held ${(await holder.query("SELECT pg_backend_pid() AS pid")).rows[0].pid}`);

async function work(n) {
  await pool.query({ name: "work", text: "INSERT INTO work (n) VALUES ($1)", values: [n] });
  const again = await pool.query("SELECT pg_try_advisory_lock($1) AS ok", [42]);
  assert.equal(again.rows[0].ok, false);
}
await Promise.all(Array.from({ length: 100 }, (_, index) => work(index + 1)));
await step("worked");

const released = await holder.query("SELECT pg_advisory_unlock($1) AS ok", [42]);
assert.equal(released.rows[0].ok, true);
await step("released");
holder.release();
await pool.end();
