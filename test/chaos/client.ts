import { readFileSync } from "node:fs";
import { Agent, request } from "node:https";
import { text } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";

const PATIENCE_MS = 60_000;

function outcomeOf(status, body) {
  const { data, message } = body.error ?? {};
  if (body.error) return { outcome: data?.details?.reason ?? data?.code ?? "error", message };
  if (body.outcome === "booting") return { outcome: "booting" };
  if (body.reason) {
    const { reason: outcome, message: why, turn } = body;
    return { outcome, message: why, isFinal: body.outcome === "waiting", ticket: turn?.ticket };
  }
  return { outcome: status < 400 ? "ok" : `http_${status}` };
}

/** HTTPS through the lossy proxy. Each call goes into the history, and none throws. */
export class Client {
  /** Replies that are due to be lost, each by the next call of its `op`. */
  losses = [];
  #history;
  #proxy;
  #ca;
  #agents = new Map();
  #hasReplicas;
  #inFlight = 0;

  constructor({ history, proxy, caFile, fleet }) {
    [this.#history, this.#proxy, this.#ca, this.#hasReplicas] = [history, proxy, readFileSync(caFile), Boolean(fleet)];
  }

  /** Resolves while some call awaits its answer. */
  async untilBusy(signal) {
    while (this.#inFlight === 0 && !signal.aborted) await pause(2);
  }

  /** Calls that name the same `connection` share one. `read` picks what to record of a good reply. */
  call(fields, { userId, credentialId, token }, { read = () => ({}), ...asked }) {
    return this.#history.record({ ...fields, user: userId, credentialId }, async () => {
      this.#inFlight++;
      const response = await this.#send(fields.op, token, asked).finally(() => this.#inFlight--);
      const port = response.socket.localPort;
      const target = this.#hasReplicas ? this.#proxy.targetOf(port) : -1;
      const body = JSON.parse(await text(response));
      const result = {
        ...outcomeOf(response.statusCode, body),
        replica: target < 0 ? undefined : `gateway-${target + 1}`,
      };
      return ["ok", "booting"].includes(result.outcome) ? { ...result, port, ...read(body, response) } : result;
    });
  }

  close() {
    for (const agent of this.#agents.values()) agent.destroy();
  }

  #send(op, token, { method = "POST", path, body, headers, connection }) {
    // The connections take turns, so a retry seldom has the replica of its first try.
    const pool = { keepAlive: true, scheduling: "fifo", ca: this.#ca, maxSockets: connection ? 1 : 64 };
    if (!this.#agents.has(connection)) this.#agents.set(connection, new Agent(pool));
    const options = {
      host: "127.0.0.1",
      port: this.#proxy.port,
      agent: this.#agents.get(connection),
      signal: AbortSignal.timeout(PATIENCE_MS),
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json", ...headers },
    };
    return new Promise((resolve, reject) => {
      const outgoing = request({ ...options, method, path }, resolve).on("error", reject);
      outgoing.on("socket", (socket) => {
        const loss = outgoing.reusedSocket && this.losses.find((one) => one.op === op);
        if (loss && this.#proxy.loseReply(socket.localPort, loss)) this.losses.splice(this.losses.indexOf(loss), 1);
      });
      outgoing.end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
    });
  }
}
