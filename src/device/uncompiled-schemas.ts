/** zod compiles a schema at its first use. Here most are used only a few times, and just when a user is waiting. */
import { config } from "zod";

config({ jitless: true });
