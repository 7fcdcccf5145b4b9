// Imports run one way: see "Code map" in CONTRIBUTING.md.
const mayImport = (folder, allowed) => ({
  name: `imports-of-${folder}`,
  severity: "error",
  from: { path: `^src/${folder}/` },
  to: { path: "^src/", pathNot: `^src/(${[`${folder}/`, ...allowed].join("|")})` },
});

const ground = ["contract/", "system/"];
const clientOf = (...processes) => processes.map((name) => `${name}/client\\.ts`);
const everyClient = clientOf("allocator", "daemon", "frontend", "supervisor");

export default {
  forbidden: [
    mayImport("contract", []),
    mayImport("system", ["contract/"]),
    mayImport("continuity", ground),
    mayImport("drivers", ground),
    mayImport("allocator", [...ground, "drivers/"]),
    mayImport("daemon", [...ground, ...clientOf("allocator")]),
    mayImport("frontend", [...ground, ...clientOf("daemon")]),
    mayImport("supervisor", [...ground, "continuity/", ...everyClient]),
    // It opens a copy of every process's state, as that process would.
    mayImport("preflight", [...ground, ...clientOf("daemon"), "\\w+/store\\.ts", "frontend/tokens\\.ts"]),
    mayImport("client", [...ground, ...clientOf("daemon", "frontend")]),
    mayImport("mcp", [...ground, "client/"]),
    // The CLI also installs a host and starts its supervisor, before there is any socket to call.
    mayImport("cli", [
      ...ground,
      "client/",
      "mcp/",
      "continuity/",
      ...everyClient,
      "supervisor/(install|launch|service/manager)\\.ts",
      "frontend/tls\\.ts",
    ]),
    {
      name: "stock-wire-stays-in-its-folder",
      severity: "error",
      from: { pathNot: "^src/daemon/(agent-device/|main\\.ts|client\\.ts)" },
      to: { path: "^src/daemon/agent-device/" },
    },
    { name: "no-cycles", severity: "error", from: {}, to: { circular: true } },
    { name: "no-dev-dependencies", severity: "error", from: {}, to: { dependencyTypes: ["npm-dev"] } },
    { name: "no-unresolved", severity: "error", from: {}, to: { couldNotResolve: true } },
  ],
  options: {
    doNotFollow: { path: "node_modules" },
    tsPreCompilationDeps: true,
    enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["import", "require", "node", "default"] },
  },
};
