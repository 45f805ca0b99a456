// The ways in which TypeScript projects name their files.

import { basename } from "node:path";

import { giving } from "@lib/single";

import data, { name } from "./lib/data.json";
import { Kind } from "./lib/folder";
import { giving as again } from "./lib/single.js";

const decorated: string[] = [];

class Tools {
  @((_: object, method: string) => void decorated.push(method))
  search() {}
}

const { late } = await import(`./lib/${"late"}.js`);

export const graph = giving({
  once: giving === again,
  found: [data.name, name, Kind.Folder, late, Tools.name, ...decorated],
  own: [basename(new URL(import.meta.url).pathname), basename(__dirname)],
});
