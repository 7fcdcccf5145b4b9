/** Imported first, since a schema reads this setting as it is built. */
import * as z from "zod";

// A command uses each schema about once, which does not repay compiling it.
z.config({ jitless: true });
