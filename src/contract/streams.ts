/** A stream is one WebSocket from a lease's user to the device's own process. docs/architecture.md has the picture. */

import * as z from "zod";
import { findingsSchema } from "./evidence.ts";
import { askedGestureSchema } from "./gestures.ts";
import { LIVE_ROUTE, liveCommandSchema } from "./live.ts";
import { pageNewsSchema, pageStepSchema } from "./pages.ts";
import { problemSchema } from "./parse.ts";
import { method, nothing, type Protocol } from "./protocol.ts";
import { knownPreferencesSchema } from "./web-preferences.ts";

export const STREAM_ROUTES = ["/v1/leases/:id/stream", "/v1/leases/:id/cdp", LIVE_ROUTE] as const;

/** docs/security.md states each of these. */
export const STREAM_LIMITS = {
  streamsPerLease: 16,
  /** Inside all of a lease's streams together. */
  connectionsPerLease: 256,
  reversedPorts: 32,
  /** Playwright sends an upload of 50 MB as one message. */
  messageBytes: 96 * 2 ** 20,
} as const;

/** A relay's stream outlives a break of this long. */
export const LONGEST_BREAK_MS = 20_000;

/** `relay` carries HTTP/2, and resumes. `cdp` is one debugging client, and `live` one live view. Those do not. */
const streamKindSchema = z.enum(["relay", "cdp", "live"]);
export type StreamKind = z.infer<typeof streamKindSchema>;

/** The client names its stream, so that it can resume one whose first answer it never got. */
export const streamRequestSchema = z.object({
  streamId: z.string().regex(/^[\w-]{8,64}$/),
  kind: streamKindSchema,
  isResume: z.boolean(),
});
export type StreamRequest = z.infer<typeof streamRequestSchema>;

/** Who has a live view open. Only the lease's user, its holder, may send input. */
const viewerSchema = z.object({ userId: z.string(), isHolder: z.boolean() });
export type ViewerIdentity = z.infer<typeof viewerSchema>;
/** Sent while the lease has a live view. */
const commands = z.array(liveCommandSchema).optional();

/** Where the front end is to send an admitted stream. The ticket works once. */
export const admissionSchema = z.object({ socketFile: z.string(), ticket: z.string() });
export type Admission = z.infer<typeof admissionSchema>;

const portSchema = z.number().int().min(1).max(65_535);

/** The device's `localhost:port` reaches `localPort` on the user's machine. */
export type ReversedPort = { port: number; localPort: number };

const NOT_PORTS = "must be PORT or PORT:LOCAL_PORT, each from 1 to 65535";
export const reversedPortSchema: z.ZodType<ReversedPort> = z
  .union([z.number(), z.string()], NOT_PORTS)
  .transform((typed, context) => {
    const [, port, localPort = port] = /^(\d{1,5})(?: *: *(\d{1,5}))?$/.exec(String(typed).trim()) ?? [];
    const ports = { port: Number(port), localPort: Number(localPort) };
    if (!Object.values(ports).every((one) => portSchema.safeParse(one).success)) context.addIssue(NOT_PORTS);
    return ports;
  });

/** What a device's process writes into its folder once it serves. */
export const deviceProcessRecordSchema = z.object({
  process: z.object({ pid: z.number(), startTime: z.string() }),
  credential: z.string(),
});

/** What the host's settings allow a phone's process, as they stand at each call. */
const phoneRulesSchema = z.object({ remoteAdb: z.boolean(), reservedPorts: z.array(z.number()) });
export type PhoneRules = z.infer<typeof phoneRulesSchema>;

/**
 * What the host asks of a device's process. An update does not replace that process, so a caller may be many releases
 * newer. Add methods and optional fields only.
 */
export const deviceProtocol = {
  name: "device",
  versions: { min: 1, max: 1 },
  methods: {
    /** Lets one connection in, for a stream that then lasts `forMs` unless it is extended. */
    admit: method(
      "admin",
      streamRequestSchema.extend({
        forMs: z.number(),
        rules: phoneRulesSchema.optional(),
        viewer: viewerSchema.optional(),
        /** For how much longer than usual the stream outlives a break. */
        graceMs: z.number().optional(),
        commands,
      }),
      z.object({ ticket: z.string() }),
    ),
    /** Answers once the dropped streams can no longer reach the device. It lists those that remain. */
    review: method(
      "admin",
      z.object({
        extend: z.array(z.string()),
        forMs: z.number(),
        drop: z.array(z.object({ streamId: z.string(), why: problemSchema })),
        rules: phoneRulesSchema.optional(),
        commands,
      }),
      z.object({ streamIds: z.array(z.string()), wasUsed: z.boolean(), wasTouched: z.boolean().optional() }),
    ),
    /** For a phone with a live view. Each gesture is handed out once. */
    nextGesture: method("admin", nothing, z.object({ asked: askedGestureSchema.optional() })),
    gestureDone: method("admin", z.object({ id: z.string(), problem: problemSchema.optional() }), nothing),
    /** For a warm browser, before it has a lease. It runs the code that a first stream needs. */
    rehearse: method("admin", nothing, nothing),
    /** For a browser, before its lease's first page. */
    prefer: method("admin", knownPreferencesSchema, nothing),
    screenshot: method("admin", nothing, z.object({ pngBase64: z.string() })),
    pageStep: method("admin", pageStepSchema, z.record(z.string(), z.unknown())),
    pageNews: method("admin", z.object({ withUrl: z.boolean() }), pageNewsSchema),
    /** A browser's screen now, and its pages' story since a time, for the evidence of a failure. */
    findings: method("admin", z.object({ since: z.number() }), findingsSchema),
  },
} satisfies Protocol;
export type DeviceProtocol = typeof deviceProtocol;
