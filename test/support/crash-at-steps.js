// Loaded into a test host's processes by NODE_OPTIONS. It kills the supervisor once at each point of its procedures:
// `before` a step, when that has just been recorded as next, and `after` it, when it has acted but is not yet recorded.
// With `freeze` in front, it stops the supervisor there instead.
import { appendFileSync, existsSync, readFileSync } from "node:fs";

const dir = process.env.SIMHOST_HOME;

function crashOnceAt(point) {
  const [wanted, log] = [`${dir}/crash-at`, `${dir}/crashed-at`];
  const lines = (file) => (existsSync(file) ? readFileSync(file, "utf8").split("\n") : []);
  const freezes = lines(wanted).includes(`freeze ${point}`);
  if (!(freezes || lines(wanted).includes(point)) || lines(log).includes(point)) return;
  appendFileSync(log, `${point}\n`);
  if (freezes) return process.kill(process.pid, "SIGSTOP");
  // In a hand-over the parent is the old supervisor, which would otherwise take the host back.
  if (point === "after hand-over" && process.connected) process.kill(process.ppid, "SIGKILL");
  process.kill(process.pid, "SIGKILL");
}

if (process.argv[1]?.endsWith("/programs/supervisor.js")) {
  const { prototype } = process.getBuiltinModule("node:sqlite").StatementSync;
  const { run } = prototype;
  let written;
  prototype.run = function (...args) {
    if (/^INSERT INTO (epochs|deploys)/.test(this.sourceSQL)) {
      written = JSON.parse(args[1]);
      const last = written.done.at(-1);
      if (last && !last.failed) crashOnceAt(`after ${written.failure ? "undoing " : ""}${last.step}`);
    }
    const result = run.apply(this, args);
    if (this.sourceSQL === "COMMIT" && written && !written.failure) crashOnceAt(`before ${written.todo[0]}`);
    return result;
  };
}
