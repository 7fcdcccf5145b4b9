// What the stand-in emulator's adbd offers: shell, exec, streamed installs, logcat, push, pull, forward and reverse.
import { createHash } from "node:crypto";

/** The guest's one server, which says back what it hears. */
const ECHO_PORT = "tcp:7007";
const SYNC_DATA_BYTES = 64 * 1024;

const counted = (text) => text.length.toString(16).padStart(4, "0") + text;
const words = (name, ...values) => Buffer.concat([Buffer.from(name), Buffer.from(Uint32Array.from(values).buffer)]);

function shellFrame(stream, data) {
  const head = Buffer.from([stream, 0, 0, 0, 0]);
  head.writeUInt32LE(data.length, 1);
  return Buffer.concat([head, data]);
}

function serveShell(stream, commandLine, isFramed, { run, note }) {
  const framed = (kind, data) => (isFramed ? shellFrame(kind, Buffer.from(data)) : Buffer.from(kind === 3 ? "" : data));
  if (/exec logcat($|.*--pid)/.test(commandLine)) {
    let lines = 0;
    const timer = setInterval(() => stream.write(framed(1, `I/StandIn: line ${++lines}\n`)), 20);
    return stream.resume().once("end", () => clearInterval(timer) ?? note("logcat ended"));
  }
  const answer = () => {
    const { stdout = "", stderr = "", exitCode = 0 } = run(commandLine);
    stream.end(Buffer.concat([framed(1, stdout), framed(2, stderr), framed(3, [exitCode])]));
  };
  let bytesToCome = Number(/install.* -S (\d+)/.exec(commandLine)?.[1] ?? 0);
  if (bytesToCome === 0) return answer();
  const hash = createHash("sha256");
  stream.on("data", (data) => {
    hash.update(data);
    bytesToCome -= data.length;
    if (bytesToCome === 0) note(`installed ${hash.digest("hex")}`) ?? answer();
  });
}

/** Each request is a name and a number, which for all but DONE is the length of what follows. */
function serveSync(stream, { files }) {
  let [unread, sending] = [Buffer.alloc(0), undefined];
  const requests = {
    STAT: (path) => stream.write(words("STAT", 0o100644, files()[path]?.length ?? 0, 1)),
    RECV(path) {
      const content = Buffer.from(files()[path] ?? "", "latin1");
      for (let at = 0; at < content.length; at += SYNC_DATA_BYTES) {
        const piece = content.subarray(at, at + SYNC_DATA_BYTES);
        stream.write(Buffer.concat([words("DATA", piece.length), piece]));
      }
      stream.write(words("DONE", 0));
    },
    SEND(pathAndMode) {
      sending = pathAndMode.replace(/,\d+$/, "");
      files()[sending] = "";
    },
    DATA: (piece) => (files()[sending] += piece),
    DONE: () => stream.write(words("OKAY", 0)),
  };
  stream.on("data", (data) => {
    unread = Buffer.concat([unread, data]);
    while (unread.length >= 8) {
      const name = unread.toString("latin1", 0, 4);
      const end = 8 + (name === "DONE" ? 0 : unread.readUInt32LE(4));
      if (unread.length < end) return;
      (requests[name] ?? (() => stream.end()))(unread.toString("latin1", 8, end));
      unread = unread.subarray(end);
    }
  });
}

function answerReverse(command, reversed) {
  const [, verb, noRebind, from, to] = /^([\w-]+):?(norebind:)?([^;]*);?(.*)$/.exec(command);
  if (verb === "list-forward") return counted([...reversed].map((pair) => `host-19 ${pair.join(" ")}\n`).join(""));
  if (verb === "killforward-all") return reversed.clear() ?? "OKAY";
  if (verb === "killforward") return reversed.delete(from) ? "OKAY" : `FAIL${counted(`listener '${from}' not found`)}`;
  if (from === ECHO_PORT) return `FAIL${counted("cannot bind listener: Address already in use")}`;
  if (noRebind && reversed.has(from)) return `FAIL${counted("cannot rebind existing socket")}`;
  return reversed.set(from, to) && "OKAY";
}

/**
 * `guest` has `run(commandLine)`, which gives `{ stdout, stderr, exitCode }`, its `files()`, and `note` for the log.
 * `dial(target)` has the server connect to something. Returns a function that finds a service by its name.
 */
export function createServices(guest, dial) {
  const reversed = new Map();
  return (name) => {
    const [, kind, rest] = /^([^:]*):?(.*)$/s.exec(name);
    if (/^(shell|exec)/.test(kind)) return (stream) => serveShell(stream, rest, kind.includes("v2"), guest);
    if (kind === "sync") return (stream) => serveSync(stream, guest);
    guest.note(`service ${name}`);
    if (kind === "reverse") return (stream) => stream.end(answerReverse(rest, reversed));
    if (name === ECHO_PORT) return (stream) => stream.pipe(stream);
    // A forward to a reversed port is a connection to it from inside the device, as an app's would be.
    if (reversed.has(name)) return (stream) => stream.pipe(dial(reversed.get(name))).pipe(stream);
    if (["root", "reboot", "tcpip"].includes(kind)) return (stream) => stream.end("restarting adbd\n");
    return undefined;
  };
}
