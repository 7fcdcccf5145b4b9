/**
 * The tests that run a second time, with a gateway in front of their host. See docs/testing.md.
 *
 * A file runs whole, but for the tests in `except`, each with its reason. Of a costly file, `only` takes a sample.
 * Both name a test by words of its title. `npm test` runs the files with `isQuick`.
 */

const OWNER = "Its only caller is the host's owner, who does not go through the gateway.";
const OWNERS_TOKEN = "It needs a token of the user `owner`, which a fleet does not have.";

export const FRONT_DOOR = {
  // The API, events, turns, groups, limits and usage
  "test/e2e/api.test.ts": { isQuick: true },
  "test/e2e/sharing.test.ts": {},
  "test/e2e/usage.test.ts": {},
  "test/e2e/limits.test.ts": { only: ["at the limits of streams", "pipelined", "too large", "a short refusal"] },
  "test/e2e/lease-tokens.test.ts": { except: { "the owner's job": OWNER } },
  "test/e2e/token-roles.test.ts": {
    except: { "the daemon refuses a viewer": OWNERS_TOKEN, "the owner pins": OWNERS_TOKEN },
  },
  "test/conformance/any-platform.test.ts": { except: { "corrupted state": "It is about the host's own files." } },

  // The CLI, the SDK and the MCP server
  "test/e2e/run.test.ts": { except: { "the owner (@slow)": OWNER } },
  "test/cli/true-answers.test.ts": {
    except: {
      "on a paused host": OWNER,
      "just as the command ended": OWNER,
      "webhooks test": OWNER,
      "show a lease's notice": OWNER,
      "tokens create says": OWNER,
    },
  },
  "test/client/sdk.test.ts": {
    except: {
      "the examples in the docs": OWNER,
      "metrics need a token": "It reads a host's own counters and disk, which each host goes on serving itself.",
    },
  },
  "test/client/groups.test.ts": {},
  "test/mcp/mcp.test.ts": { except: { "a seat simulator": OWNER, "a second signal": OWNER } },
  "test/mcp/driving.test.ts": { except: { "the agent of the owner": OWNER, "outlasts its call": "It has no host." } },

  // The stock client, uploads and artifacts
  "test/e2e/stock-client.test.ts": {},
  "test/e2e/true-answers.test.ts": { only: ["a command that is cut off", "after progress has begun"] },
  "test/e2e/uploads.test.ts": {},
  "test/e2e/history.test.ts": { only: ["artifacts outlive", "collection takes"] },

  // Streams, --reverse, remote adb and the live view
  "test/e2e/streams.test.ts": { except: { "no debugging port": OWNER } },
  "test/e2e/cdp-clients.test.ts": { only: ["Playwright opens the user's app"] },
  "test/e2e/remote-adb.test.ts": { only: ["shell, install, push"] },
  "test/e2e/live-view.test.ts": { only: ["the holder taps", "a ticket works once", "a watcher's token"] },

  // Suites, evidence and the Playwright fixture
  "test/e2e/suites.test.ts": { only: ["each script starts clean", "with no device to be had", "a host that closes"] },
  "test/e2e/evidence.test.ts": { only: ["a failed script's evidence", "only a lease's user"] },
  "test/playwright/fixture.test.ts": { only: ["each worker leases"] },

  // The console
  "test/e2e/console.test.ts": { only: ["a user signs in"] },
  "test/console/sign-in.test.ts": {
    except: { "outlive a restart": "It ages the sessions by editing the front end's own database." },
  },
  "test/console/artifacts.test.ts": {},
};
