/**
 * The live view: a device's picture, and its holder's fingers, on one WebSocket.
 *
 * 1. `POST /v1/leases/:id/live`, with a token, answers `{url}`. It refuses as any route does: `booting` (ask again),
 *    `forbidden`, `too_many_requests`, or the reason why the lease has ended.
 * 2. Open `url` within 30 s. It works once, and needs no token.
 * 3. Each binary message is one whole picture of the screen, of the type that `hello` names. Take the screen's shape from
 *    the picture, since a rotation changes it. A still screen sends one picture, and then none.
 * 4. Each text message is JSON: a `LiveNews` from the host, or a `LiveInput` to it. Ignore types that you do not know.
 * 5. The socket does not resume. If it closes, or says nothing for three beats, go back to step 1.
 *
 * Screenshots, recordings and installs go through the stock client's routes, as "Live view" in docs/api.md shows.
 * The device's process serves the socket, and outlives updates: only add.
 */

import * as z from "zod";
import { problemSchema } from "./parse.ts";
import { platformSchema } from "./shape.ts";

export const LIVE_ROUTE = "/v1/leases/:id/live";

/** docs/security.md states each of these. */
export const LIVE_LIMITS = {
  ticketMs: 30_000,
  beatMs: 2000,
  /** Of one lease. */
  viewsPerUser: 16,
  /** Of one lease, not counting those of its own user. */
  watchers: 32,
  textLength: 10_000,
  messageBytes: 2 ** 17,
  /** Inputs that the device has not yet carried out. */
  waitingInputs: 256,
  commands: 50,
  /** Of one picker. */
  options: 2000,
} as const;

export const liveAddressSchema = z.object({ url: z.string().describe("A wss: address that works once, within 30 s.") });

/** The keys that type nothing, by their names in a browser's `KeyboardEvent.key`. */
const NAMED_KEYS = [
  "Enter",
  "Tab",
  "Backspace",
  "Delete",
  "Escape",
  "ArrowLeft",
  "ArrowUp",
  "ArrowRight",
  "ArrowDown",
  "Home",
  "End",
  "PageUp",
  "PageDown",
] as const;
export type NamedKey = (typeof NAMED_KEYS)[number];

/** From 0 at the picture's left or top edge, to 1 at its right or bottom edge. */
const fraction = z.number().min(0).max(1);
const point = { x: fraction, y: fraction };
const screens = z.number().min(-10).max(10).default(0);
const text = z
  .string()
  .max(LIVE_LIMITS.textLength)
  .overwrite((typed) => typed.toWellFormed());
/** An input with an `id` is answered with `done` or `refused`. One without is answered only if it is refused. */
export const inputIdSchema = z.union([z.number(), z.string().max(64)]).optional();
export type InputId = z.infer<typeof inputIdSchema>;
const id = inputIdSchema;

function input<T extends string, S extends z.ZodRawShape>(
  type: T,
  fields: S,
): z.ZodObject<{ type: z.ZodLiteral<T>; id: typeof id } & S> {
  return z.object({ type: z.literal(type), id, ...fields });
}

/** Only the lease's user may send these. They are carried out in order, and each counts as a use of the lease. */
export const liveInputSchema = z.discriminatedUnion("type", [
  input("tap", point),
  input("drag", { ...point, toX: fraction, toY: fraction, ms: z.number().min(0).max(5000).default(300) }),
  /**
   * One finger or mouse as it moves, which is all that a client needs for taps, long presses and drags. A web device follows
   * at once, and on `Desktop` a `move` without a `down` hovers. A phone gets the whole gesture at `up`.
   */
  input("pointer", { phase: z.enum(["down", "move", "up", "cancel"]), ...point }),
  /** A wheel at that point. `dy: 0.5` shows half a screen more of what is below, and `dx` of what is to the right. */
  input("scroll", { x: fraction.default(0.5), y: fraction.default(0.5), dx: screens, dy: screens }),
  /** One press: a named key, or one character. Only a web device takes `modifiers`, as in Control and `a`. */
  input("key", {
    key: z.union([z.enum(NAMED_KEYS), z.string().regex(/^[^\p{Cc}\p{Cs}]$/u)], "must be one character or a named key"),
    modifiers: z
      .array(z.enum(["Alt", "Control", "Meta", "Shift"]))
      .max(4)
      .default([]),
  }),
  /** Goes into the field that has the focus. It is for any script, for what an input method has composed, and for paste. */
  input("text", { text: text.min(1) }),
  input("back", {}),
  /** On web, a blank page. */
  input("home", {}),
  /** Without an orientation, it turns to the other one. */
  input("rotate", { orientation: z.enum(["portrait", "landscape"]).optional() }),
  // The rest are for web only.
  input("forward", {}),
  input("reload", {}),
  /** Takes what was typed in an address bar, such as `localhost:3000`. Only http and https are opened. */
  input("open", { url: text.trim().min(1) }),
  /** Answers the open dialog. `text` is for a prompt. Until then, taps and keys are refused with `dialog_open`. */
  input("answer", { accept: z.boolean(), text: text.optional() }),
  /** Answers the latest `picker`. To leave the field as it is, send nothing. */
  input("choose", { value: text }),
]);
/** What a client sends. */
export type LiveInput = z.input<typeof liveInputSchema>;
/** `at` is when it arrived, on the monotonic clock. */
export type ParsedInput = z.output<typeof liveInputSchema> & { at: number };
export type InputOf<T extends LiveInput["type"]> = Extract<ParsedInput, { type: T }>;

export const liveCommandSchema = z.object({
  id: z.string(),
  /** Such as `snapshot`, or `web click`. Never its arguments. */
  name: z.string(),
  /** By the host's clock. */
  startedAt: z.string(),
  outcome: z.enum(["running", "succeeded", "failed"]),
  ms: z.number().optional(),
});
export type LiveCommand = z.infer<typeof liveCommandSchema>;

export const pickerSchema = z.object({
  /** `select`, or the type of an `<input>`: `date`, `time`, `datetime-local`, `month`, `week` or `color`. */
  kind: z.string(),
  /** What is chosen now. An input's is as in HTML, such as `2030-12-31`. */
  value: z.string(),
  options: z
    .array(z.object({ value: z.string(), label: z.string(), group: z.string().optional(), isDisabled: z.boolean() }))
    .optional(),
  min: z.string().optional(),
  max: z.string().optional(),
  step: z.string().optional(),
});
export type Picker = z.infer<typeof pickerSchema>;

/** `hello` comes first. `viewers`, `commands`, `page` and `picture` come at the start too, and each replaces the one before. */
export const liveNewsSchema = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("hello"),
    platform: platformSchema,
    /** True for the lease's user. Anyone else only watches. */
    mayControl: z.boolean(),
    /** Of each binary message: `image/jpeg` or `image/png`. */
    mediaType: z.string(),
  }),
  /** Each user who has the view open, you included. */
  z.object({
    type: z.literal("viewers"),
    viewers: z.array(z.object({ userId: z.string(), views: z.number(), isHolder: z.boolean() })),
  }),
  /** The lease's latest commands, oldest first. */
  z.object({ type: z.literal("commands"), commands: z.array(liveCommandSchema) }),
  /** On web: the front tab. Those who only watch get the address without its query and fragment. */
  z.object({
    type: z.literal("page"),
    url: z.string(),
    title: z.string(),
    isLoading: z.boolean(),
    /** The picture does not show it. Its type is `alert`, `confirm`, `prompt` or `beforeunload`. */
    dialog: z.object({ type: z.string(), message: z.string(), defaultPrompt: z.string().optional() }).optional(),
  }),
  /** On web: your input has opened a list or a calendar, which the picture cannot show. Only you are told. */
  pickerSchema.extend({ type: z.literal("picker") }),
  /** With a `problem`, the last picture is out of date, as when a page has crashed. The host keeps trying. */
  z.object({ type: z.literal("picture"), problem: problemSchema.optional() }),
  z.object({ type: z.literal("done"), id }),
  /** The socket stays open. */
  problemSchema.extend({ type: z.literal("refused"), id }),
  z.object({ type: z.literal("beat") }),
  /** The last message, with why the lease or the token has ended. The socket's close has the same `reason`. */
  problemSchema.extend({ type: z.literal("closed") }),
]);
export type LiveNews = z.infer<typeof liveNewsSchema>;
export type NewsOf<T extends LiveNews["type"]> = Extract<LiveNews, { type: T }>;
