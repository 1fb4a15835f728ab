// Keeps a program in step with the test that runs it.
import { createInterface } from "node:readline";

const input = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

export const url = process.env.DATABASE_URL;

/** Reports a step, and waits for leave to go on. */
export async function step(line) {
  console.log(line);
  await input.next();
}
