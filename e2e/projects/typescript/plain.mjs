import { giving } from "./lib/single.ts";

export const graph = giving("mjs");
