/** Keeps the four processes small. Left alone, Node and the C library hold on to what a busy hour made them take. */
import type { Service } from "./home.ts";
import { programPath } from "./release.ts";

/** The two that no command passes through do without the optimizing compilers. The allocator's WebSocket needs WebAssembly. */
const FLAGS: Record<Service, string> = {
  supervisor: "--jitless",
  allocator: "--max-opt=0",
  daemon: "--optimize-for-size",
  frontend: "--optimize-for-size",
};

/** glibc's own default. Naming it stops glibc from raising it, after which freed memory is never given back. */
const ENVIRONMENT = { MALLOC_TRIM_THRESHOLD_: "131072" };

/** Another release's program may need the compiler, and would pass the environment on to its devices. */
function isOurs(service: Service, mainModule: string): boolean {
  return mainModule === programPath(service);
}

export function memoryFlags(service: Service, mainModule: string): string[] {
  return ["--max-semi-space-size=1", ...(isOurs(service, mainModule) ? [FLAGS[service]] : [])];
}

export function memoryEnvironment(service: Service, mainModule: string): Record<string, string> {
  return isOurs(service, mainModule) ? ENVIRONMENT : {};
}

/** It has been read by now, and browsers and engines should not inherit it. */
export function forgetMemoryEnvironment(): void {
  for (const name of Object.keys(ENVIRONMENT)) delete process.env[name];
}
