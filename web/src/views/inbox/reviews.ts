// The ways in which LangChain's agents ask a person to review tool calls, and how each wants its answer.
import type { Interrupt } from "../../api/types";
import { asText, isObject, type JsonObject } from "../../lib/json";

export type Decision =
  { type: "approve" } | { type: "edit"; args: JsonObject } | { type: "reject" | "respond"; message: string };

export interface Action {
  name: string;
  args: unknown;
  description: string;
  allowed: Decision["type"][];
}

export interface Review {
  actions: Action[];
  /** Makes the resume value from a decision for each action. */
  answer: (decisions: Decision[]) => unknown;
}

const DECISIONS: Decision["type"][] = ["approve", "edit", "respond", "reject"];

function actionOf(request: JsonObject, allows: (type: Decision["type"]) => unknown): Action {
  const name = asText(request.name ?? request.action);
  // The middleware's default description only repeats the call.
  const description = asText(request.description).replace(
    /(^Tool execution requires approval)?\s*Tool: .*\nArgs: .*$/s,
    "",
  );
  return { name, args: request.args ?? request.arguments, description, allowed: DECISIONS.filter(allows) };
}

function spell(decision: Decision, action: Action | undefined, editKey: string): JsonObject {
  if (decision.type === "edit") return { type: "edit", [editKey]: { name: action?.name, args: decision.args } };
  return decision.type === "reject" && !decision.message ? { type: "reject" } : decision;
}

/** HumanInTheLoopMiddleware, in Python's spelling or JavaScript's. */
function batchReview(value: JsonObject): Review | undefined {
  const [requests, configs] = [
    value.action_requests ?? value.actionRequests,
    value.review_configs ?? value.reviewConfigs,
  ];
  if (!Array.isArray(requests) || !Array.isArray(configs) || requests.length === 0) return undefined;
  const actions = requests.filter(isObject).map((request) => {
    const config = configs
      .filter(isObject)
      .find((config) => (config.action_name ?? config.actionName) === request.name);
    const allowed = config?.allowed_decisions ?? config?.allowedDecisions;
    return actionOf(request, (type) => !Array.isArray(allowed) || allowed.includes(type));
  });
  const editKey = value.actionRequests ? "editedAction" : "edited_action";
  return { actions, answer: (all) => ({ decisions: all.map((decision, i) => spell(decision, actions[i], editKey)) }) };
}

/** The same middleware with an interrupt for each call. Its schema names the decisions that are allowed. */
function callReview(value: JsonObject, schema: JsonObject | undefined): Review | undefined {
  if (value.type !== "tool_approval") return undefined;
  const action = actionOf(value, (type) => !schema || JSON.stringify(schema).includes(`"const":"${type}"`));
  return { actions: [action], answer: (all) => all.map((decision) => spell(decision, action, "edited_action"))[0] };
}

const INBOX_WORDS = { approve: "accept", edit: "edit", respond: "respond", reject: "ignore" };

/** HumanInterrupt, which Agent Inbox made common. */
function inboxReview(value: unknown): Review | undefined {
  const actions = [value].flat().map((item) => {
    if (!isObject(item) || !isObject(item.action_request) || !isObject(item.config)) return undefined;
    const config = item.config;
    return actionOf(
      { ...item.action_request, description: item.description },
      (type) => config[`allow_${INBOX_WORDS[type]}`],
    );
  });
  if (actions.length === 0 || !actions.every((action) => action !== undefined)) return undefined;
  const respond = (decision: Decision, i: number): JsonObject => {
    if (decision.type === "edit") return { type: "edit", args: { action: actions[i]?.name, args: decision.args } };
    if (decision.type === "respond") return { type: "response", args: decision.message };
    return { type: INBOX_WORDS[decision.type], args: null };
  };
  return { actions, answer: (all) => all.map(respond) };
}

export function reviewOf({ value, response_schema }: Interrupt): Review | undefined {
  return (
    (isObject(value) ? (batchReview(value) ?? callReview(value, response_schema)) : undefined) ?? inboxReview(value)
  );
}
