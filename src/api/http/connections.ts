/**
 * Whom each connection counts against. It counts against its address until it shows a token, and then against its user, so an
 * office behind one address has as much room as its people would have apart.
 */
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { abandoned } from "../../system/net/http.ts";
import { tooMany } from "./limits.ts";

const ANONYMOUS = { each: 512, all: 1024, lifeMs: 15_000 } as const;
const KNOWN = { each: 768, all: 3072 } as const;
const KEEP_ALIVE_SECONDS = 5;
const MAX_PIPELINED = 16;
/** Holds the connections of trusted proxies, which carry many users' requests. No user can have this name. */
const PROXIES = "(proxies)";

type Connection = {
  socket: Socket;
  openedAt: number;
  deadline?: NodeJS.Timeout;
  account?: { among: Accounts; name: string };
  reply?: ServerResponse;
  pipelined: number;
};

/** Connections by the address or user that they count against, oldest first. */
class Accounts {
  readonly #byName = new Map<string, Set<Connection>>();
  size = 0;

  of(name: string): ReadonlySet<Connection> {
    return this.#byName.get(name) ?? new Set();
  }

  largest(): ReadonlySet<Connection> {
    return this.#byName.values().reduce((most, connections) => (connections.size > most.size ? connections : most));
  }

  add(name: string, connection: Connection): void {
    Accounts.remove(connection);
    connection.account = { among: this, name };
    this.#byName.set(name, (this.#byName.get(name) ?? new Set()).add(connection));
    this.size++;
  }

  static remove(connection: Connection): void {
    clearTimeout(connection.deadline);
    if (!connection.account) return;
    const { among, name } = connection.account;
    connection.account = undefined;
    among.#byName.get(name)?.delete(connection);
    if (among.of(name).size === 0) among.#byName.delete(name);
    among.size--;
  }
}

/** The same for a TLS socket and for the plain one under it. */
function endsOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

/** Closes the first connection that may go, and says whether there was one. */
function closeOne(
  connections: ReadonlySet<Connection>,
  mayGo: (connection: Connection) => boolean = () => true,
): boolean {
  const connection = connections.values().find(mayGo);
  if (!connection) return false;
  Accounts.remove(connection);
  connection.socket.destroy();
  return true;
}

function isIdle({ reply }: Connection): boolean {
  return !reply || reply.writableFinished;
}

export class Connections {
  readonly #isProxy: (address: string) => boolean;
  readonly #anonymous = new Accounts();
  readonly #known = new Accounts();
  readonly #byEnds = new Map<string, Connection>();
  readonly #byTlsSocket = new WeakMap<object, Connection>();

  constructor(isProxy: (address: string) => boolean) {
    this.#isProxy = isProxy;
  }

  /** Past a limit the oldest connection goes, and never the new one: whoever sits on connections locks nobody out. */
  accept(socket: Socket): Connection {
    const [ends, address = ""] = [endsOf(socket), socket.remoteAddress];
    const connection: Connection = { socket, openedAt: performance.now(), pipelined: 0 };
    if (socket.destroyed) return connection;
    this.#byEnds.set(ends, connection);
    socket.once("close", () => {
      Accounts.remove(connection);
      if (this.#byEnds.get(ends) === connection) this.#byEnds.delete(ends);
    });
    if (this.#anonymous.of(address).size >= ANONYMOUS.each && !this.#isProxy(address))
      closeOne(this.#anonymous.of(address));
    if (this.#anonymous.size >= ANONYMOUS.all) closeOne(this.#anonymous.largest());
    this.#anonymous.add(address, connection);
    connection.deadline = setTimeout(() => socket.destroy(), ANONYMOUS.lifeMs).unref();
    return connection;
  }

  /** Node starts on a pipelined request at once, but would never say that its caller has gone. So it waits here. */
  async untilFirstInLine(socket: Socket, reply: ServerResponse): Promise<void> {
    const connection = this.#of(socket);
    if (++connection.pipelined > MAX_PIPELINED) socket.destroy();
    else await once(reply, "socket");
    connection.pipelined--;
    if (socket.destroyed) throw abandoned();
  }

  /** For a route that needs no token. The client is told not to use the connection near its deadline. */
  serveAnyone(socket: Socket, reply: ServerResponse): void {
    const connection = this.#answering(socket, reply);
    if (connection.account?.among !== this.#anonymous) return;
    if (this.#isProxy(connection.account.name)) this.#makeKnown(PROXIES, connection, reply);
    else if (performance.now() - connection.openedAt > ANONYMOUS.lifeMs / 2) reply.setHeader("connection", "close");
    else reply.setHeader("keep-alive", `timeout=${KEEP_ALIVE_SECONDS}`);
  }

  serveUser(userId: string, socket: Socket, reply: ServerResponse): void {
    const connection = this.#answering(socket, reply);
    // A connection stays with the first user who showed a token on it.
    if (connection.account?.among !== this.#anonymous) return;
    this.#makeKnown(this.#isProxy(connection.account.name) ? PROXIES : userId, connection, reply);
  }

  /** From now on the connection counts against nobody, and is never closed to make room. */
  exempt(socket: Socket): void {
    Accounts.remove(this.#of(socket));
  }

  /** Anything else that is written to such a socket would land inside the reply. */
  isMidReply(socket: object): boolean {
    const reply = this.#byTlsSocket.get(socket)?.reply;
    return reply?.headersSent === true && !reply.writableFinished;
  }

  #makeKnown(name: string, connection: Connection, reply: ServerResponse): void {
    const own = this.#known.of(name);
    const isUserFull = name !== PROXIES && own.size >= KNOWN.each;
    if ((isUserFull || this.#known.size >= KNOWN.all) && !closeOne(isUserFull ? own : this.#known.largest(), isIdle)) {
      reply.setHeader("connection", "close");
      throw tooMany(
        isUserFull
          ? `You have ${KNOWN.each} connections in use, which is the limit for one user.`
          : `The host has ${KNOWN.all} connections open, which is its limit.`,
      );
    }
    this.#known.add(name, connection);
  }

  /** A reply holds its request's body, so an idle connection must not hold its last reply. */
  #answering(socket: Socket, reply: ServerResponse): Connection {
    const connection = this.#of(socket);
    connection.reply = reply;
    reply.on("close", () => {
      if (connection.reply === reply) connection.reply = undefined;
    });
    return connection;
  }

  #of(socket: Socket): Connection {
    let connection = this.#byTlsSocket.get(socket);
    if (!connection) {
      // A socket that has just been closed no longer knows its ends.
      connection = this.#byEnds.get(endsOf(socket)) ?? this.accept(socket);
      this.#byTlsSocket.set(socket, connection);
    }
    return connection;
  }
}
