// node-postgres: makes the mistake that the first argument names, with the lock names that follow.
import pg from "pg";
import { step, url } from "./step.js";

const [mistake, ...names] = process.argv.slice(2);
const pool = new pg.Pool({ connectionString: url, application_name: mistake, idleTimeoutMillis: 0 });

async function call(client, lockFunction, name) {
  return (await client.query(`SELECT ${lockFunction}(hashtext($1)) AS result`, [name])).rows[0].result;
}

async function hold(name) {
  const client = await pool.connect();
  await call(client, "pg_advisory_lock", name);
  await step(`held ${(await client.query("SELECT pg_backend_pid() AS pid")).rows[0].pid}`);
  return client;
}

const mistakes = {
  async forgottenUnlock(name) {
    // The connection goes back to the application's pool with the lock on it.
    await call(pool, "pg_advisory_lock", name);
    await step(`held ${(await pool.query("SELECT pg_backend_pid() AS pid")).rows[0].pid}`);
  },

  async wrongUnlock(name) {
    const holder = await hold(name);
    await step(`unlocked ${await call(pool, "pg_advisory_unlock", name)}`);
    holder.release();
  },

  async collision(first, second) {
    const holder = await hold(first);
    await step(`second taken ${await call(pool, "pg_try_advisory_lock", second)}`);
    holder.release();
  },

  async deadlock(first, second) {
    const [one, other] = [await pool.connect(), await pool.connect()];
    await call(one, "pg_advisory_lock", first);
    await call(other, "pg_advisory_lock", second);
    const failures = [];
    const cross = async (client, name) => {
      await call(client, "pg_advisory_lock", name).catch((error) => failures.push(`${error.code} ${name}`));
      await client.query("SELECT pg_advisory_unlock_all()");
      client.release();
    };
    await Promise.all([cross(one, second), cross(other, first)]);
    await step(failures.join());
  },
};

await mistakes[mistake](...names);
await pool.end();
