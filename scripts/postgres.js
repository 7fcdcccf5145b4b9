// Where the tests' PostgreSQL is. Node 20 can run this.
import { existsSync, readdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

/** scripts/setup.js installs conda-forge's here. Root runs it as another user, who may not be let into the checkout. */
export const CONDA_POSTGRES =
  process.getuid() === 0
    ? "/opt/simhost-test-postgres"
    : fileURLToPath(new URL("../node_modules/.cache/postgres", import.meta.url));

const DEBIAN = "/usr/lib/postgresql";

/** The folder of the server's programs, which Debian keeps off the PATH. */
export function findPostgres() {
  const debians = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin")) : [];
  return [...debians, ...(process.env.PATH ?? "").split(delimiter), join(CONDA_POSTGRES, "bin")].find((dir) =>
    ["initdb", "postgres"].every((program) => existsSync(join(dir, program))),
  );
}
