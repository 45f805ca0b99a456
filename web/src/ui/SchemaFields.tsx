// A form for the top level of a JSON Schema. What is nested is typed as JSON.
import type { ReactNode } from "react";

import { asText, isObject, parseField, pretty, type JsonObject } from "../lib/json";
import { Field, fieldText, JsonInput } from "./fields";

interface ObjectSchema extends JsonObject {
  properties: JsonObject;
}

interface Property {
  name: string;
  schema: JsonObject;
  required: boolean;
  choices?: unknown[];
}

export function hasFields(schema: unknown): schema is ObjectSchema {
  return isObject(schema) && isObject(schema.properties) && Object.keys(schema.properties).length > 0;
}

/** Looks through an optional, and then through a reference. */
function resolve(root: JsonObject, given: unknown): JsonObject {
  const schema = isObject(given) ? given : {};
  const options = Array.isArray(schema.anyOf)
    ? schema.anyOf.filter(isObject).filter(({ type }) => type !== "null")
    : [];
  const inner = options.length === 1 ? { ...options[0], ...schema } : schema;
  const target = isObject(root.$defs) ? root.$defs[asText(inner.$ref).replace("#/$defs/", "")] : undefined;
  return isObject(target) ? { ...target, ...inner } : inner;
}

function propertiesOf(root: ObjectSchema): Property[] {
  return Object.entries(root.properties).map(([name, given]) => {
    const schema = resolve(root, given);
    const choices = schema.type === "boolean" ? [true, false] : Array.isArray(schema.enum) ? schema.enum : undefined;
    return { name, schema, choices, required: Array.isArray(root.required) && root.required.includes(name) };
  });
}

function PropertyField({ name, schema, required, choices }: Property): ReactNode {
  const initial = schema.default ?? undefined;
  const common = {
    name: `field.${name}`,
    defaultValue: schema.type === "string" && !choices ? asText(initial) : pretty(initial),
  };
  let input = <JsonInput {...common} placeholder="JSON" />;
  if (choices) {
    input = (
      <select {...common}>
        <option value="" aria-label="Not set" />
        {choices.map((choice) => (
          <option key={pretty(choice)} value={pretty(choice)}>
            {asText(choice)}
          </option>
        ))}
      </select>
    );
  } else if (schema.type === "string") {
    input = <textarea {...common} rows={1} />;
  } else if (schema.type === "integer" || schema.type === "number") {
    input = <input {...common} type="number" step={schema.type === "integer" ? 1 : "any"} />;
  }
  // A TypedDict calls every key required, also those that the graph fills in itself, so none is enforced here.
  return (
    <Field label={required ? `${name} *` : name} hint={asText(schema.description)}>
      {input}
    </Field>
  );
}

export function SchemaFields({ schema }: { schema: ObjectSchema }): ReactNode {
  return (
    <div className="fields">
      {propertiesOf(schema).map((property) => (
        <PropertyField key={property.name} {...property} />
      ))}
    </div>
  );
}

/** Leaves out the fields that are empty. */
export function readFields(root: ObjectSchema, form: FormData): JsonObject {
  const entries = propertiesOf(root).flatMap(({ name, schema, choices }) => {
    const text = fieldText(form, `field.${name}`);
    return text === "" ? [] : [[name, schema.type === "string" && !choices ? text : parseField(name, text)] as const];
  });
  return Object.fromEntries(entries);
}
