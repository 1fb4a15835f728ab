// What the browser tests stand on: the demo, for its scratch PostgreSQL, and a lockkeeper for each test.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import pg from "pg";

const BUILD = resolve(process.env.CARGO_TARGET_DIR ?? "target", "debug");

/** Starts a program, and waits until its output matches. */
async function start(program, args, ready) {
  const child = spawn(join(BUILD, program), args, { stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  let output = "";
  await new Promise((resolve, reject) => {
    const read = (text) => ready.test((output += text)) && resolve();
    child.stdout.on("data", read);
    child.stderr.on("data", read);
    exited.then(() => reject(new Error(`${program} exited:\n${output}`)), reject);
  });
  const stop = (signal) => {
    child.kill(signal);
    return exited;
  };
  return { child, output, stop };
}

async function connect(options) {
  const client = new pg.Client(options);
  // Tests end by killing lockkeeper under its clients.
  client.on("error", () => {});
  await client.connect();
  return client;
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export async function startDemo() {
  const { output, stop } = await start("examples/demo", [], /Ctrl-C/);
  const [, url, user, password] = output.match(/Web page +(\S+) +\(user (\w+), password (\w+)\)/);
  const client = await connect({ connectionString: output.match(/Database +psql (\S+)/)[1] });
  const { rows } = await client.query("select inet_server_port() as port");
  await client.end();
  return { url, user, password, serverPort: rows[0].port, stop: () => stop("SIGTERM") };
}

/** Serves `shop`, which leads to a database where the demo holds no lock. It stops when the test ends. */
export async function startLockkeeper(test, { user, password, serverPort }, settings = "") {
  const folder = mkdtempSync(join(tmpdir(), "lockkeeper-browser-"));
  const [port, webPort] = [await freePort(), await freePort()];
  const config = join(folder, "pgbouncer.ini");
  writeFileSync(join(folder, "users"), `"${user}" "${password}"\n`);
  writeFileSync(
    config,
    `[databases]
shop = host=127.0.0.1 port=${serverPort} dbname=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
http_listen = 127.0.0.1:${webPort}
auth_type = scram-sha-256
auth_file = ${folder}/users
stats_users = ${user}
pool_mode = transaction
default_pool_size = 10
${settings}
`,
  );
  const launch = () => start("lockkeeper", [config], /listening on/);
  let running = await launch();
  const clients = [];
  const open = async (options) => {
    clients.push(await connect({ host: "127.0.0.1", user, password, ...options }));
    return clients.at(-1);
  };
  test.after(async () => {
    await running.stop("SIGKILL");
    for (const client of clients) client.connection.stream.destroy();
    rmSync(folder, { recursive: true });
  });
  return {
    url: `http://127.0.0.1:${webPort}/`,
    client: (application_name) => open({ port, database: "shop", application_name }),
    direct: (application_name) => open({ port: serverPort, database: "postgres", application_name }),
    signal: (signal) => running.child.kill(signal),
    kill: () => running.stop("SIGKILL"),
    restart: async () => (running = await launch()),
  };
}
