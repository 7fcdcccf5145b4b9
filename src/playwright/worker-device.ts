import * as z from "zod";
import { describeProgress } from "../client/acquire.ts";
import { Simhost } from "../client/simhost.ts";
import { hasReason, SimhostError } from "../contract/errors.ts";
import { parseInput } from "../contract/parse.ts";

export type DeviceWanted = {
  /** A web model, such as `Pixel 8`. The default is `Desktop`. Under `simhost run`, the run's device is used instead. */
  deviceType?: string;
  /** Ports of the device's `localhost` that reach this machine. `3000` reaches 3000 here, and `"3000:5173"` reaches 5173. */
  reverse?: (number | string)[];
  /** How long a worker waits for a free slot. The default is 30 minutes. */
  waitMs?: number;
  /** The name of a login, or `local`, as for `--host`. */
  host?: string;
  /** Through a gateway: the one host that may give the device, as for `--on`. */
  on?: string;
};

const wantedSchema = z.strictObject({
  deviceType: z.string().default("Desktop"),
  reverse: z.array(z.union([z.number(), z.string()])).default([]),
  waitMs: z
    .number()
    .min(0)
    .default(30 * 60_000),
  host: z.string().optional(),
  on: z.string().optional(),
});
type Wanted = z.infer<typeof wantedSchema>;

export type WorkerDevice = {
  cdpUrl: string;
  /** Throws a `SimhostError` that says why, if the lease has ended. */
  confirm: () => Promise<unknown>;
  close: () => Promise<unknown>;
};

function say(notice: string): void {
  console.error(`simhost: ${notice}`);
}

async function leaseOwn({ deviceType, host, ...options }: Wanted): Promise<WorkerDevice> {
  const simhost = new Simhost({ host });
  let hasSaid = false;
  const device = await simhost.acquire(
    { platform: "web", deviceType },
    {
      ...options,
      label: "Playwright",
      onNotice: say,
      onProgress: (outcome): void => {
        if (hasSaid || outcome.outcome !== "waiting") return;
        hasSaid = true;
        say(`this worker waits for a device. ${describeProgress(outcome)}`);
      },
    },
  );
  return {
    cdpUrl: device.env.SIMHOST_CDP_URL ?? "",
    confirm: async () => (device.lost.aborted ? Promise.reject(device.lost.reason) : simhost.renew(device.lease.id)),
    close: () => device[Symbol.asyncDispose](),
  };
}

/** A job has only its lease's token, so all of its workers share that lease. */
async function joinRun(leaseId: string, cdpUrl: string, { reverse }: Wanted, workers: number): Promise<WorkerDevice> {
  const simhost = new Simhost();
  const connections: { close: () => void }[] = [];
  const close = async (): Promise<void> => {
    for (const connection of connections) connection.close();
  };
  try {
    for (const port of reverse) {
      const connection = await simhost
        .connect(leaseId, { reverse: [port], onNotice: say })
        .catch((error: unknown) => (hasReason(error, "port_taken") ? undefined : Promise.reject(error)));
      if (!connection) continue;
      connections.push(connection);
      if (workers === 1) continue;
      // The port would close with the first worker to finish.
      const message = `Under \`simhost run\` the workers share one device, and the run has not reversed ${port}.`;
      throw new SimhostError("invalid_request", message, `Add \`--reverse ${port}\` to \`simhost run\`.`);
    }
  } catch (error) {
    await close();
    throw error;
  }
  return { cdpUrl, confirm: () => simhost.renew(leaseId), close };
}

export async function deviceForWorker(option: DeviceWanted, workers: number): Promise<WorkerDevice> {
  const wanted = parseInput(wantedSchema, option, "`simhost` option");
  const { SIMHOST_LEASE_ID: leaseId, SIMHOST_CDP_URL: cdpUrl } = process.env;
  return leaseId && cdpUrl ? joinRun(leaseId, cdpUrl, wanted, workers) : leaseOwn(wanted);
}
