import { defineConfig } from "vitest/config";
import { FRONT_DOOR } from "./test/front-door.ts";

export default defineConfig(({ mode }) => {
  // A project inherits none of these from the root.
  const common = {
    // `npm test` runs in this mode, and leaves each test with @slow in its title to `npm run test:full`.
    testNamePattern: mode === "quick" ? /^(?!.*@slow)/ : undefined,
    // These limits are there to end a hang. They must never fail a test that is only sharing two busy cores.
    testTimeout: 300_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 60_000, interval: 100 } },
    // No test changes a module, and loading them anew for each file takes a second.
    isolate: false,
    // Half of a test is waiting, so twice the two cores that CI has.
    maxWorkers: 4,
  };
  const throughGateway = {
    name: "gateway",
    include: Object.keys(FRONT_DOOR).filter((file) => mode !== "quick" || FRONT_DOOR[file].isQuick),
    env: { TEST_THROUGH_GATEWAY: "true" },
    setupFiles: "test/support/front-door-setup.ts",
  };
  return {
    test: {
      ...common,
      globalSetup: "test/support/global-setup.ts",
      projects: [
        { extends: false, test: { ...common, name: "direct", include: ["test/**/*.test.ts"] } },
        { extends: false, test: { ...common, ...throughGateway } },
      ],
    },
  };
});
