/**
 * What the allocator stores. These schemas have no rules beyond types, so no later rule can make a row unreadable.
 * The records that the allocator's calls also return are declared with its protocol.
 */

import * as z from "zod";
import {
  storedAttemptSchema,
  storedDeviceSchema,
  storedEventSchema,
  storedPreparationSchema,
} from "../../contract/allocator-records.ts";
import { externalDeviceSchema, maintenanceSchema } from "../../contract/device.ts";

const externalDevices = z.array(externalDeviceSchema).optional();

export const STORED = {
  attempt: storedAttemptSchema,
  device: storedDeviceSchema,
  preparation: storedPreparationSchema,
  event: storedEventSchema,
  bootId: z.string(),
  maintenance: z.object({ epoch: z.number(), phase: maintenanceSchema.shape.phase }),
  external: z.object({ ios: externalDevices, android: externalDevices, web: externalDevices }),
  deviceIds: z.array(z.string()),
};
