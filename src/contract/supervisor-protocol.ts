import * as z from "zod";
import { method, type Protocol } from "./protocol.ts";

export const stopReportSchema = z.object({ keptLeases: z.number(), warnings: z.array(z.string()) });
export type StopReport = z.infer<typeof stopReportSchema>;

export const supervisorProtocol = {
  name: "supervisor",
  versions: { min: 1, max: 1 },
  methods: {
    stop: method("admin", z.strictObject({ release: z.boolean() }), stopReportSchema),
  },
} satisfies Protocol;
export type SupervisorProtocol = typeof supervisorProtocol;
