/** The steps that change the host from one release to another. */

import { rmSync } from "node:fs";
import { OWNER_USER_ID, type Principal } from "../../contract/api.ts";
import type { HostConfig } from "../../contract/config.ts";
import { messageOf, SimhostError } from "../../contract/errors.ts";
import type { Deploy, Pin, Release } from "../../contract/operations.ts";
import { formatDuration } from "../../contract/text.ts";
import { readInstallId } from "../../home/config-file.ts";
import type { Home } from "../../home/paths.ts";
import { readPin, writePin } from "../../home/pin.ts";
import { RELEASE_ROOT } from "../../home/release.ts";
import { readAllocatorConfig } from "../../home/settings.ts";
import { ProcessFamily } from "../../system/process/processes.ts";
import { hasChangedOnDisk } from "../processes/own-release.ts";
import type { Services } from "../processes/services.ts";
import type { StepResult } from "../state/step-runner.ts";
import { type CopyState, preflight } from "./preflight.ts";
import { Releases } from "./releases.ts";
import { driveWebDevice } from "./trial.ts";

const ENGINES_MS = 30 * 60_000;

export type DeployStep = (deploy: Deploy) => Promise<StepResult<Deploy>>;

export function targetOf({ to }: Deploy): Release {
  if (!to) throw new Error("The deploy has no staged release");
  return to;
}

/** Restores the pin from before the deploy, unless the owner has since pinned another release with a rollback. */
export function unpinTarget(home: Home, { to, pinBefore }: Deploy): void {
  if (to?.root === RELEASE_ROOT || readPin(home)?.current.root !== to?.root) return;
  if (pinBefore) writePin(home, pinBefore);
  else rmSync(home.pin, { force: true });
}

export function asSupervisor(home: Home): { principal: Principal } {
  return { principal: { tenantId: readInstallId(home.hostConfig), userId: OWNER_USER_ID, credentialId: "supervisor" } };
}

/** This checks all three processes, because the daemon asks the allocator for its part of the status. */
export async function requireHealthy(home: Home, { daemon, frontend }: Services): Promise<void> {
  await Promise.all([daemon.call("status", asSupervisor(home)), frontend.call("endpoint", {})]);
}

/** Undefined if web is off. */
async function defaultWebModel(home: Home, { daemon }: Services): Promise<string | undefined> {
  if (readAllocatorConfig(home).capacity.web.running === 0) return undefined;
  const { platforms } = await daemon.call("catalog", asSupervisor(home));
  const web = platforms.find(({ platform, runtimes }) => platform === "web" && runtimes.length > 0);
  return web?.models.find(({ id }) => id === web.defaultModelId)?.name;
}

type Uses = {
  home: Home;
  services: Services;
  config: () => HostConfig;
  copyState: CopyState;
  /** Asks this supervisor to make way for that of the release at `root`. */
  handOver: (root: string) => void;
  signal: AbortSignal;
};

export function releaseSteps(uses: Uses): Record<string, DeployStep> {
  const { home, services, config, copyState, handOver, signal } = uses;
  const releases = new Releases(home);
  const steps: Record<string, DeployStep> = {
    stage: async (deploy) => {
      const to = await releases.stage(deploy, signal);
      return { changes: { to }, note: `Release ${to.version}.` };
    },

    preflight: async (deploy) => ({
      note: await preflight({ home, copyState, signal }, deploy.kept ?? deploy.from, targetOf(deploy)),
    }),

    trial: async (deploy) => {
      const deviceType = await defaultWebModel(home, services);
      if (!deviceType) return { note: "Skipped, because web is off." };
      await driveWebDevice(home, { release: targetOf(deploy), deviceType, deployId: deploy.id, signal });
      return {};
    },

    keep: async ({ id, pinBefore }) => {
      const kept = await releases.keepOwn(id, signal);
      if (!hasChangedOnDisk()) return { changes: { kept } };
      // Pin the saved copy now. Otherwise a refused update would restart the host from the changed files.
      const pin: Pin = { version: 1, current: kept, previous: pinBefore?.previous ?? kept };
      writePin(home, pin);
      const note = "The installed files have changed, so the host is pinned to a saved copy of the running release.";
      return { changes: { kept, pinBefore: pin }, note };
    },

    drain: async ({ id: deployId }) => {
      const waitMs = config().updates.drainSeconds * 1000;
      const options = { timeoutMs: waitMs + 30_000, signal };
      const { busyLeases } = await services.daemon.call("holdForDeploy", { deployId, waitMs }, options);
      if (busyLeases.length === 0) return {};
      const message = `Commands were still running after ${formatDuration(waitMs)}, on ${busyLeases.join(", ")}.`;
      throw new SimhostError("host_busy", message, "Nothing was changed. Try later, or raise updates.drainSeconds.");
    },

    switch: async (deploy) => {
      await services.switchTo(targetOf(deploy).root);
      await requireHealthy(home, services);
      return {};
    },

    "hand-over": async (deploy) => {
      handOver(targetOf(deploy).root);
      return { againInMs: 60_000 };
    },

    "switch-back": async (deploy) => {
      unpinTarget(home, deploy);
      await services.switchTo(undefined);
      return {};
    },

    engines: () =>
      services.daemon
        .call("refreshEngines", { evenIfEnding: true }, { timeoutMs: ENGINES_MS, signal })
        .then(({ problems }) => ({ note: problems.join(" ") || undefined })),

    reopen: async ({ id: deployId }) => {
      await services.allocator.call("holdDevices", { deviceIds: [] });
      await services.daemon.call("releaseHold", { deployId });
      return { changes: { baseline: undefined } };
    },

    tidy: async ({ id }) => {
      await new ProcessFamily(id).kill(AbortSignal.timeout(10_000));
      return releases.prune().then(
        () => ({}),
        (error: unknown) => ({ note: `Old releases were not deleted. ${messageOf(error)}` }),
      );
    },
  };
  return steps;
}
