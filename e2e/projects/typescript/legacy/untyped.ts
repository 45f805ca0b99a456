import { giving } from "../lib/single";

// eslint-disable-next-line @typescript-eslint/no-require-imports
export const graph = giving(require("./package.json").private && "untyped_package");
