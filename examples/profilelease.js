// A lease for a worker in Node.js 20 or later, with Playwright or Puppeteer. Copy this file: it needs no package.
// `acquire` leases from a server, and `current` joins the lease of `profilelease run`.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {"Busy" | "LeaseLost" | "StoreUnavailable" | "BrowserUnavailable" | "NeedsReview" | "NeedsLogin"
 *   | "AlreadyDone" | "StepAlreadyDone" | "NoAnswer" | "UnknownProfile" | "InvalidInput" | "ProfileLeaseError"} Kind
 * @typedef {(method: string, params?: object) => Promise<any>} Mark
 * @typedef {() => unknown} Work
 * @typedef {{profile: string, task: string | null, attempt: number, resume: {name: string, data: any} | null,
 *   finished: string[], doubt: {step: string} | null, hand_offs: number}} Summary
 */

const FINAL = ["NeedsReview", "AlreadyDone", "StepAlreadyDone", "UnknownProfile", "InvalidInput"];
const DECLINED = "The question was declined";

export class LeaseError extends Error {
  /** @param {Kind} kind @param {string} message @param {boolean} retryable Could a later delivery succeed? */
  constructor(kind, message, retryable = !(FINAL.includes(kind) || message.startsWith(DECLINED))) {
    super(message);
    this.name = this.kind = kind;
    this.retryable = retryable;
  }
}

export class Lease {
  #send;
  #underWay = 0;

  /** @param {Summary} summary @param {string} cdpUrl @param {Mark} send */
  constructor(summary, cdpUrl, send) {
    this.profile = summary.profile;
    this.task = summary.task;
    this.resume = summary.resume;
    this.cdpUrl = cdpUrl;
    this.#send = send;
  }

  /** Makes any mark, as in `mark("checkpoint", {name: "cart"})`. @type {Mark} */
  mark = async (method, params = {}) => warn(await this.#counted(() => this.#send(method, params)));

  /**
   * Does `action` exactly once over all deliveries of the task, and confirms it at the site. `check` says whether
   * the site shows the effect, and throws if it cannot tell. It is asked for `within` seconds. `prepare` may repeat.
   * @param {string} name
   * @param {Work} action
   * @param {{check: () => boolean | Promise<boolean>, prepare?: Work, within?: number}} options
   */
  async once(name, action, { check, prepare, within = 10 }) {
    if (![action, check, prepare ?? check].every((each) => typeof each === "function") || !(within >= 0)) {
      throw new LeaseError("InvalidInput", "once needs functions, as in `() => ...`, and seconds as `within`.");
    }
    const look = async (seconds = 0) => {
      const deadline = performance.now() + seconds * 1000;
      for (let pause = 250; ; pause = Math.min(2 * pause, 2000)) {
        const found = await check();
        if (typeof found !== "boolean") {
          throw new LeaseError("InvalidInput", `The check of '${name}' must return true or false.`);
        }
        if (found || performance.now() >= deadline) return found;
        await sleep(pause);
      }
    };
    await this.#counted(async () => {
      /** @type {Summary} */
      const { finished, doubt, attempt, hand_offs } = await this.mark("getLease");
      if (finished.includes(name.normalize())) return;
      if (doubt?.step === name.normalize()) {
        const found = await look(within);
        await this.mark("resolve", { went_through: found, note: `The check of '${name}' said ${found}.` });
        if (found) return;
      } else if ((attempt > 1 || hand_offs) && !doubt && (await look())) {
        return this.#step(name, true, () => true);
      }
      if (prepare) {
        const prepared = () => this.#step(`${[...name].slice(0, 190).join("")} (prepare)`, false, prepare);
        await prepared();
        if ((await this.mark("getLease")).hand_offs > hand_offs) {
          if (await look()) return this.#step(name, true, () => true); // the person has done it
          await prepared(); // the look may have left its page
        }
      }
      await this.#step(name, true, async () => {
        await action();
        await this.mark("waitForWrites"); // a look that navigates would cancel them
        return look(within);
      });
    });
  }

  /** A sensitive step's body says whether it is confirmed. @param {string} name @param {boolean} sensitive @param {Work} body */
  async #step(name, sensitive, body) {
    await this.mark("beginStep", { name, sensitive, repeatable: !sensitive });
    let confirmed;
    try {
      confirmed = await body();
    } catch (error) {
      await this.mark("endStep", { name, ok: false }).catch(() => {}); // it is unfinished either way
      throw error;
    }
    await this.mark("endStep", sensitive ? { name, confirmed } : { name });
  }

  /** @template T @param {() => Promise<T>} call */
  #counted(call) {
    this.#underWay++;
    return call().finally(() => this.#underWay--);
  }

  /** @template T @param {Lease} lease @param {(lease: Lease) => Promise<T>} work */
  static async run(lease, work) {
    const result = await work(lease);
    if (lease.#underWay) throw new LeaseError("InvalidInput", "The work ended before its marks did. Await each.");
    return result;
  }
}

/**
 * Leases from PROFILELEASE_SERVER for the length of `work`. The task is recorded as done only if this returns.
 * @template T
 * @param {{task: string | null, profile?: string, tag?: string, wait?: number, [option: string]: unknown}} options
 *   The arguments of Python's `acquire()`.
 * @param {(lease: Lease) => Promise<T>} work Connects its tool to `lease.cdpUrl`.
 */
export async function acquire(options, work) {
  const { PROFILELEASE_SERVER: server = "", PROFILELEASE_ACCESS_TOKEN: token } = process.env;
  const trusted = process.env.PROFILELEASE_TRUSTED_NETWORK === "on";
  if (!token || !(trusted || /^(https:|http:\/\/(localhost|127\.0\.0\.1)(:\d+)?\/?$)/.test(server))) {
    throw new LeaseError("InvalidInput", "Set PROFILELEASE_ACCESS_TOKEN, and PROFILELEASE_SERVER with https://.");
  }
  // JSON would drop it, and with no task's id nothing stops a second order.
  if (options.task === undefined) throw new LeaseError("InvalidInput", "Give the task's id, or null for none.");
  const waitS = options.wait === null ? Infinity : (options.wait ?? 0);
  const grant = await post(new URL("/api/v1/leases", server), options, waitS, { Authorization: `Bearer ${token}` });

  /** @type {Mark} */
  const send = (route, body = {}) => post(`${grant.url}/${route}`, body, grant.patience_s);
  const lease = new Lease(grant, grant.cdp_url, (method, params) => send(`marks/${method}`, params));
  let working = true;
  const beat = async () => {
    while (working) await send("heartbeat"); // each is answered after a few seconds
  };
  beat().catch(() => {}); // the next mark tells of it
  try {
    const result = await Lease.run(lease, work).catch(async (error) => {
      // Its name alone: the detail is stored, and a message may hold a secret.
      const ended = await send("failed", { detail: String(error?.name ?? "Error") }).catch(() => null);
      if (ended?.summary) warn({ warnings: [...ended.warnings, ended.summary] });
      throw error;
    });
    warn(await send("done"));
    return result;
  } finally {
    working = false;
  }
}

/**
 * Under `profilelease run`, the exit code decides. Unless `work` returns, it is not 0, whoever catches the error.
 * @template T
 * @param {{send(method: any, params?: any, options?: any): Promise<any>}} session Of the browser at PROFILELEASE_CDP_URL.
 * @param {(lease: Lease) => Promise<T>} work
 */
export async function current(session, work) {
  const fail = (/** @type {number} */ code) => void (process.exitCode = code || 1);
  process.on("exit", fail);
  /** @type {Mark} */
  const send = (method, params) =>
    // The guard bounds each mark. Puppeteer would give up on a person after three minutes.
    session.send(`ProfileLease.${method}`, params, { timeout: 0 }).catch((error) => {
      // Both tools drop the error's code, and keep its message, which begins with its kind.
      const [, kind, message] = /\(ProfileLease\.\w+\): ([A-Z][a-z]+\w*): (.*)/s.exec(error.message) ?? [];
      throw new LeaseError(/** @type {Kind} */ (kind ?? "BrowserUnavailable"), message ?? error.message);
    });
  const result = await Lease.run(new Lease(await send("getLease"), process.env.PROFILELEASE_CDP_URL ?? "", send), work);
  process.off("exit", fail);
  return result;
}

/**
 * Sent again for `patienceS` while the server is away or a proxy answers for it. It takes effect once.
 * @param {string | URL} url @param {object} params @param {number} patienceS
 */
async function post(url, params, patienceS, authorization = {}) {
  const body = JSON.stringify(params);
  const json = { "Content-Type": "application/json", Accept: "application/x-ndjson" };
  const headers = { ...json, ...authorization, "Idempotency-Key": randomUUID() };
  for (let deadline, why; ; await sleep(500)) {
    try {
      const answer = await fetch(url, { method: "POST", headers, body, redirect: "error" });
      const { status } = answer;
      /** @type {any} */
      const reply = await answer.json();
      if (answer.ok && !reply.error) return reply;
      if ("retryable" in reply && !reply.stopping) throw new LeaseError(reply.error, reply.message, reply.retryable);
      if (status < 500 && ![408, 421, 429].includes(status) && !reply.stopping) {
        throw new LeaseError("InvalidInput", reply.message ?? `The server answered ${status}.`);
      }
      why = reply.message ?? `it answered ${status}`;
    } catch (error) {
      if (error instanceof LeaseError) throw error;
      why = error instanceof Error ? (error.cause ?? "its answer was not JSON") : error;
    }
    deadline ??= performance.now() + patienceS * 1000;
    if (performance.now() >= deadline) throw new LeaseError("StoreUnavailable", `The server cannot be used: ${why}`);
  }
}

/** @param {{warnings?: string[]}} reply */
function warn(reply) {
  for (const warning of reply.warnings ?? []) console.warn(`profilelease: ${warning}`);
  return reply;
}
