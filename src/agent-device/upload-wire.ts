/** The messages with which the stock client sends an app. */

import * as z from "zod";

export const MAX_JSON_BYTES = 2 ** 16;

export const preflightSchema = z.object({
  sha256: z.string().regex(/^[0-9a-f]{64}$/),
  sizeBytes: z.number().int().positive(),
  // The engine makes a file of this name.
  fileName: z.string().regex(/^(?!\.\.?$)[^/\\\p{Cc}]{1,200}$/u, "must be a plain file name"),
  artifactType: z.enum(["file", "app-bundle"]),
});

export const uploadIdSchema = z.object({ uploadId: z.string().max(200) });
