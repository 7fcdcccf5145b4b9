/**
 * The architecture, as data. `.dependency-cruiser.js` turns it into the import rules that CI holds.
 *
 * For each folder of src/, `uses` lists what it may import from other folders, and `layers` lists its own parts from
 * the ground up. A layer imports only the layers before it. Files that no layer names are the top: they wire the rest.
 */
const GROUND = ["contract/", "system/", "home/"];
const doorsOf = (...processes) => processes.map((name) => `${name}/client.ts`);
const EVERY_DOOR = doorsOf("allocator", "daemon", "frontend", "supervisor");

export const ARCHITECTURE = {
  contract: { uses: [] },
  system: {
    uses: ["contract/"],
    layers: [
      "ids.ts",
      "part.ts",
      "recent.ts",
      "round-robin.ts",
      "scrub.ts",
      "async/",
      "fs/",
      "process/",
      "db/",
      "net/",
      "rpc/",
    ],
  },
  home: { uses: ["contract/", "system/"] },
  monitoring: { uses: ["contract/", "system/"] },
  "agent-device": { uses: GROUND },
  continuity: { uses: GROUND },
  "android-tools": { uses: GROUND },
  drivers: { uses: [...GROUND, "android-tools/"] },
  device: { uses: [...GROUND, "android-tools/"], layers: ["streams/", "live/", "kind.ts", "web/", "phone/"] },
  allocator: {
    uses: [...GROUND, "drivers/"],
    layers: ["policy/", "state/", "observe/", "controllers/", "requests/"],
  },
  daemon: {
    uses: [...GROUND, "monitoring/", "agent-device/", ...doorsOf("allocator")],
    layers: [
      "state/",
      "access/",
      "files/",
      "devices/",
      "leases/",
      "usage/",
      "seats/",
      "upkeep/",
      "evidence/",
      "engine/",
      "api/",
    ],
    // Everything else knows engines only by the interface in devices/.
    only: { "agent-device/": ["engine/", "api/stock/", "main.ts"] },
  },
  api: { uses: [...GROUND, "agent-device/"], layers: ["tls/", "tokens/", "http/"] },
  link: { uses: [...GROUND, "api/http/backend.ts"] },
  frontend: { uses: [...GROUND, "api/", "link/", "agent-device/patience.ts", ...doorsOf("daemon")] },
  gateway: {
    uses: [...GROUND, "monitoring/", "agent-device/", "api/"],
    layers: ["store/", "hosts/", "access/", "history/", "placement/", "files/", "watch/", "api/"],
  },
  supervisor: {
    uses: [...GROUND, "monitoring/", "agent-device/", "continuity/", ...EVERY_DOOR],
    layers: [
      "state/",
      "processes/",
      "client.ts",
      "service/",
      "alerts/",
      "maintenance/",
      "updates/",
      "supervisor.ts",
      "launch/",
    ],
  },
  // It opens a copy of every process's state, as that process would.
  preflight: {
    uses: [...GROUND, "agent-device/", "allocator/state/", "daemon/state/", "supervisor/state/", "api/tokens/"],
  },
  // It opens only copies of databases, which their processes have made.
  backup: {
    uses: [...GROUND, "api/tls/addresses.ts", "api/tokens/", "daemon/state/", "daemon/upkeep/after-restore.ts"],
  },
  client: { uses: [...GROUND, "agent-device/", "android-tools/", ...doorsOf("daemon", "frontend")] },
  mcp: { uses: [...GROUND, "agent-device/", "client/"] },
  playwright: { uses: [...GROUND, "client/"] },
  cli: {
    uses: [
      ...GROUND,
      "agent-device/",
      "backup/",
      "continuity/",
      "client/",
      "mcp/",
      ...EVERY_DOOR,
      // The CLI installs a host and starts its supervisor, before there is any socket to call.
      "api/tls/",
      "supervisor/launch/launch.ts",
      "supervisor/service/",
      // Only the commands that run or move a gateway import these, and only once they are called.
      "gateway/serve.ts",
      "gateway/move.ts",
    ],
    layers: ["output/", "context.ts", "options/", "run/", "suite/", "owner/", "commands/"],
  },
};
