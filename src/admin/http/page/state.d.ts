// What GET /state returns. state.rs writes it.

export interface State {
  version: string;
  /** Why /readyz fails, if it does. */
  unready: string | null;
  /** Why the list of locks may be incomplete. */
  problems: string[];
  locks: Party[];
  pools: Pool[];
  /** Newest first. */
  events: LockEvent[];
  sample_seconds: number;
  samples_kept: number;
}

interface Subject {
  database: string;
  key: string | null;
  name: string | null;
  client_id: number | null;
  user: string | null;
  application_name: string | null;
  addr: string | null;
  pid: number | null;
}

/** A holder or a waiter. */
export interface Party extends Subject {
  mode: string;
  level: string | null;
  state: "held" | "waiting";
  seconds: number | null;
  /** Held for longer than lock_hold_warning. */
  is_long: boolean;
  blocked_by: number[];
  query: string | null;
}

export interface LockEvent extends Subject {
  event: string;
  seconds_ago: number;
  detail: string;
}

/** Backends that run transactions, those pinned or blocked in a lock call, and clients that wait for a backend. */
export type Sample = [busy: number, pinned: number, waiting: number];

export interface Pool {
  database: string;
  user: string;
  /** Zero is no limit. */
  size: number;
  clients: number;
  is_paused: boolean;
  outage: string | null;
  now: Sample;
  /** Oldest first. */
  history: Sample[];
}
