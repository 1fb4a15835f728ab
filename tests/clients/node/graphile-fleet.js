// graphile-worker: a fleet of runners, each with its own pool and listener.
import { EventEmitter, once } from "node:events";
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { step, url } from "./step.js";

const [workers, jobs, pollSeconds] = process.argv.slice(2).map(Number);

// A runner logs its failures and carries on.
const logger = new Logger(() => (level, message) => {
  if (level === "error" || level === "warning") {
    console.error(message);
    process.exitCode = 1;
  }
});

let openGate;
const gate = new Promise((resolve) => (openGate = resolve));

/** Resolves once the runner listens and has looked for a job. */
async function start(worker) {
  async function record({ job }, { query }) {
    await query("INSERT INTO runs VALUES ($1, $2)", [job, worker]);
    await gate;
  }
  const events = new EventEmitter();
  // This event comes just before the LISTEN is sent.
  const listens = once(events, "pool:listen:success").then(([{ client }]) => once(client, "drain"));
  const hasLooked = once(events, "worker:getJob:empty");
  const options = { connectionString: url, logger, events, pollInterval: pollSeconds * 1000, noHandleSignals: true };
  const [runner] = await Promise.all([run({ ...options, taskList: { record } }), listens, hasLooked]);
  return runner;
}

const producer = await makeWorkerUtils({ connectionString: url, logger });
await producer.migrate();
const runners = await Promise.all(Array.from({ length: workers }, (_, worker) => start(worker)));
await step("idle");

await producer.addJobs(Array.from({ length: jobs }, (_, job) => ({ identifier: "record", payload: { job } })));
await step("enqueued");

openGate();
await step("opened");
await Promise.all([producer.release(), ...runners.map((runner) => runner.stop())]);
