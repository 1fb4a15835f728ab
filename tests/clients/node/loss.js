// node-postgres: an idle holder learns from the `error` event that its lock is gone.
import assert from "node:assert/strict";
import pg from "pg";
import { step, url } from "./step.js";

const holder = new pg.Client({ connectionString: url });
const lost = new Promise((resolve) => holder.on("error", resolve));
const ended = new Promise((resolve) => holder.on("end", resolve));
await holder.connect();
await holder.query("SELECT pg_advisory_lock($1)", [42]);
console.log(`held ${(await holder.query("SELECT pg_backend_pid() AS pid")).rows[0].pid}`);

const error = await lost;
await ended;
await assert.rejects(holder.query("SELECT 1"));
await step(`error ${error.code}`);
