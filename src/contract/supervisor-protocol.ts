import * as z from "zod";
import { leaseSchema } from "./api.ts";
import { deliveryViewSchema, deploySchema, epochSchema, releaseSchema } from "./operations.ts";
import { lineOfText } from "./parse.ts";
import type { Protocol } from "./protocol.ts";
import { checkHistory, method, nothing } from "./protocol.ts";
import { checkSchema } from "./upkeep.ts";

const stopReportSchema = z.object({
  keptLeases: z.number(),
  leases: z.array(leaseSchema).optional(),
  warnings: z.array(z.string()),
});
export type StopReport = z.infer<typeof stopReportSchema>;

const troubleSchema = z.enum(["service.hung", "service.crash_loop"]);
export type Trouble = z.infer<typeof troubleSchema>;

/** Returns once more than `seen` steps are done, or the record has otherwise changed, or after a few seconds. */
const following = { seen: z.number() };

export const supervisorProtocol = {
  name: "supervisor",
  versions: { min: 1, max: 1 },
  methods: {
    stop: method("admin", z.object({ release: z.boolean() }), stopReportSchema),
    status: method("admin", nothing, z.object({ release: releaseSchema, warnings: z.array(z.string()) })),
    reloadConfig: method("admin", nothing, nothing),
    checkHistory,
    /** What only the host's own process can find out, because a terminal has other rights than a service. */
    checkRights: method("admin", nothing, z.array(checkSchema)),

    maintenance: method(
      "admin",
      nothing,
      z.object({ latest: epochSchema.optional(), nextRunAt: z.number().optional() }),
    ),
    /** Begins an epoch, or joins the one under way. */
    runMaintenance: method("admin", nothing, epochSchema),
    pause: method("admin", z.object({ reason: lineOfText(200) }), epochSchema),
    /** Null when the host is open. */
    resume: method("admin", nothing, epochSchema.nullable()),
    followEpoch: method("admin", z.object({ epoch: z.number(), ...following }), epochSchema),

    update: method("admin", z.object({ source: z.string() }), deploySchema),
    rollback: method("admin", nothing, deploySchema),
    replace: method("admin", z.object({ device: z.string() }), deploySchema),
    followDeploy: method("admin", z.object({ id: z.string(), ...following }), deploySchema),
    deploys: method("admin", nothing, z.array(deploySchema)),

    deliveries: method("admin", nothing, z.array(deliveryViewSchema)),
    testWebhooks: method("admin", nothing, nothing),
    /** The keeper, which watches the supervisor, calls this because it cannot send webhooks itself. */
    reportTrouble: method("admin", z.object({ type: troubleSchema, message: z.string() }), nothing),
  },
} satisfies Protocol;
export type SupervisorProtocol = typeof supervisorProtocol;
