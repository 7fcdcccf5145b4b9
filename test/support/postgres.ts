import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { afterAll, onTestFinished } from "vitest";
import { findPostgres } from "../../scripts/postgres.js";
import { poll } from "../../src/system/async/clock.ts";
import { ownPort } from "./ports.ts";

export const PASSWORD = "pg-s3cret-for-tests";

/** PostgreSQL refuses to run as root. */
const AS_USER = process.getuid() === 0 ? { uid: 65_534, gid: 65_534 } : {};
const CHEAP = ["fsync=off", "shared_buffers=8MB", "autovacuum=off", "unix_socket_directories=", "jit=off"];

/** A real PostgreSQL server on loopback, in a folder of its own. */
export class TestPostgres {
  #dir = mkdtempSync(join(tmpdir(), "simhost-pg-"));
  #server;
  #exited;
  #frozen = [];
  #databases = 0;
  port;

  /** For one test. */
  static start() {
    const postgres = new TestPostgres();
    onTestFinished(() => postgres.dispose());
    return postgres.start();
  }

  /** For all of a file's tests. It starts when the first database is asked for. */
  static shared() {
    let postgres = null;
    let started = null;
    afterAll(() => postgres?.dispose());
    return {
      async newDatabase() {
        postgres ??= new TestPostgres();
        started ??= postgres.start();
        return (await started).newDatabase();
      },
    };
  }

  /** Also starts it again, on the same port, after `kill`. */
  async start() {
    const [bin, data] = [findPostgres(), join(this.#dir, "data")];
    if (!bin) throw new Error("PostgreSQL is not installed. `npm test` installs it.");
    const options = { ...AS_USER, cwd: this.#dir, env: { LC_ALL: "C" } };
    if (!existsSync(data)) {
      const passwordFile = join(this.#dir, "password");
      writeFileSync(passwordFile, PASSWORD, { mode: 0o644 });
      if (AS_USER.uid) for (const path of [this.#dir, passwordFile]) chownSync(path, AS_USER.uid, AS_USER.gid);
      const flags = ["--no-sync", "--no-locale", "-E", "UTF8", "-U", "simhost", "-A", "password", "--wal-segsize=1"];
      execFileSync(join(bin, "initdb"), [...flags, `--pwfile=${passwordFile}`, data], { ...options, stdio: "pipe" });
    }
    this.port ??= await ownPort();
    const settings = [...CHEAP, "listen_addresses=127.0.0.1", `port=${this.port}`].flatMap((one) => ["-c", one]);
    this.#server = spawn(join(bin, "postgres"), ["-D", data, ...settings], { ...options, stdio: "ignore" });
    this.#exited = once(this.#server, "exit");
    await poll(AbortSignal.timeout(60_000), 50, () => query(this.urlOf("postgres"), "SELECT 1").catch(() => undefined));
    return this;
  }

  urlOf(database) {
    return `postgres://simhost:${PASSWORD}@127.0.0.1:${this.port}/${database}`;
  }

  /** Returns the address of a new, empty database. */
  async newDatabase() {
    const name = `fleet${++this.#databases}`;
    await query(this.urlOf("postgres"), `CREATE DATABASE ${name}`);
    return this.urlOf(name);
  }

  /** Ends the server and every connection at once, with no checkpoint, as a crash would. */
  async kill() {
    this.thaw();
    this.#server?.kill("SIGQUIT");
    await this.#exited;
  }

  /** Connections stay open, and nothing answers. */
  freeze() {
    this.#server.kill("SIGSTOP");
    const rows = execFileSync("/bin/ps", ["-axo", "pid=,ppid="], { encoding: "utf8" }).trim().split("\n");
    const children = rows.map((row) => row.trim().split(/\s+/).map(Number)).filter(([, of]) => of === this.#server.pid);
    this.#frozen = [...children.map(([pid]) => pid), this.#server.pid];
    for (const pid of this.#frozen) process.kill(pid, "SIGSTOP");
  }

  thaw() {
    for (const pid of this.#frozen.splice(0)) process.kill(pid, "SIGCONT");
  }

  async dispose() {
    await this.kill();
    rmSync(this.#dir, { recursive: true, force: true });
  }
}

/** Returns the rows of one statement. */
export async function query(url, text) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  return (await client.query(text).finally(() => client.end())).rows;
}
