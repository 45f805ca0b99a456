import js from "@eslint/js";
import typescript from "typescript-eslint";

// `npm run lint` runs it from the repository's root, so that it reaches the examples and the tests' projects.
export default [
  js.configs.recommended,
  ...typescript.configs.recommended,
  {
    files: ["engines/langgraph/js/src/*.ts"],
    ignores: ["engines/langgraph/js/src/internals.ts"],
    rules: {
      "no-restricted-syntax": [
        "error",
        ...[
          "MemberExpression > Identifier.property[name=/^(_[a-z]|lg_|lc_)/]",
          ":matches(Property, TSPropertySignature, TSMethodSignature) > Identifier.key[name=/^(_[a-z]|lg_|lc_)/]",
          "Identifier[name=/^__pregel/]",
          "Literal[value=/^(_[a-z]|~|lg[_:]|lc_|langgraph_api:)|__pregel/]",
          "TemplateElement[value.raw=/__pregel/]",
          "Literal[value=/^@langchain.*\\u002fdist\\u002f/]",
        ].map((selector) => ({ selector, message: "Use the libraries' private names only in internals.ts." })),
      ],
    },
  },
];
