// TypeORM: a QueryRunner bounds a blocking lock call with `SET lock_timeout`.
import assert from "node:assert/strict";
import { DataSource } from "typeorm";
import { step, url } from "./step.js";

const source = await new DataSource({ type: "postgres", url }).initialize();
const runner = source.createQueryRunner();
const lock = () => runner.query("SELECT pg_advisory_lock($1)", [42]);

await runner.query("SET lock_timeout = '200ms'");
await step("timeout set");
await step(`failed ${await lock().catch((error) => error.driverError.code)}`);

await runner.query("SET lock_timeout = '5min'");
await lock();
await runner.startTransaction();
await runner.query("INSERT INTO work (n) VALUES (1)");
await runner.rollbackTransaction();
assert.deepEqual(await source.query("SHOW lock_timeout"), [{ lock_timeout: "0" }]);
await step(`held ${(await runner.query("SELECT pg_backend_pid() AS pid"))[0].pid}`);

assert.deepEqual(await runner.query("SELECT pg_advisory_unlock($1) AS ok", [42]), [{ ok: true }]);
await runner.release();
await step("released");
await source.destroy();
