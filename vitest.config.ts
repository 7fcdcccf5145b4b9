import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // Generous, since they bound hangs and not speed: most tests start real browsers, often on two cores.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 60_000, interval: 200 } },
    // No test changes a module, and loading them anew for each file takes a second.
    isolate: false,
    globalSetup: "test/support/node-snapshot.ts",
    // Half of a test is waiting, so twice the two cores that CI has.
    maxWorkers: 4,
  },
});
