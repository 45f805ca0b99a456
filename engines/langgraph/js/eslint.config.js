import js from "@eslint/js";
import typescript from "typescript-eslint";

// `npm run lint` runs it from the repository's root, so that it reaches the examples and the tests' projects.
export default [js.configs.recommended, ...typescript.configs.recommended];
