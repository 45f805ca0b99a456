// Versions of graphs whose nodes get other names. ../python/renames.py has the same ones, and says what each does.

import { Annotation, Command, interrupt, Send, START, StateGraph, task } from "@langchain/langgraph";

export const Log = Annotation.Root({
  log: Annotation<string[]>({ reducer: (log, added) => [...log, ...added], default: () => [] }),
});

export const say = (text: string, version: number) => () => ({ log: [`${text} ${version}`] });

const twoAnswers = (version: number) => `${interrupt("one?")} ${interrupt("two?")} ${version}`;

export const askTwice = (version: number) => () => ({ log: [twoAnswers(version)] });

const joined = (version: number, early: string, ask: string, side: string) =>
  new StateGraph(Log)
    .addNode(early, say("early", version))
    .addNode("split", () => ({}))
    .addNode(ask, askTwice(version))
    .addNode(side, say("side", version))
    .addNode("last", () => ({ log: [`${interrupt("last?")} ${version}`] }))
    .addEdge(START, early)
    .addEdge(START, "split")
    .addEdge("split", ask)
    .addEdge("split", side)
    .addEdge([early, ask, side], "last")
    .compile();

export const joined1 = joined(1, "early", "approve", "side");
export const joined2 = joined(2, "early", "review", "side");
export const joined3 = joined(3, "earlier", "confirm", "sidecar");
export const joinedFactory = () => joined2;

const sent = (version: number, work: string) =>
  new StateGraph(Log)
    .addNode(work, (item) => ({ log: [`${interrupt(`${item.log[0]}?`)} ${version}`] }))
    .addNode("plan", () => new Command({ goto: new Send(work, { log: ["c"] }) }))
    .addConditionalEdges(START, () => ["plan", new Send(work, { log: ["a"] }), new Send(work, { log: ["b"] })]);

export const [sent1, sent2] = [sent(1, "work"), sent(2, "job")];

export const line = (nodes: object, state: object = Log, options = {}) =>
  new StateGraph(state as typeof Log)
    .addSequence(nodes as Record<string, () => object>)
    .addEdge(START, Object.keys(nodes)[0])
    .compile(options);

const asking = (version: number, ask: string) => line({ before: say("before", version), [ask]: askTwice(version) });

export const nested1 = line({ billing: asking(1, "ask"), ask: say("root", 1) });
export const nested2 = line({ invoices: asking(2, "confirm"), ask: say("root", 2) });

const calling = (inner: ReturnType<typeof line>) => () => inner.invoke({ log: [] });

export const called1 = line({ call: calling(asking(1, "ask")) });
export const called2 = line({ invoke: calling(asking(2, "confirm")) });

function withTasks(version: number) {
  const charge = task("charge", async () => `charged ${version}`);
  const question = task("question", async () => twoAnswers(version));
  return async () => ({ log: [await charge(), await question()] });
}

export const [tasks1, tasks2] = [line({ pay: withTasks(1) }), line({ settle: withTasks(2) })];

function stopping(version: number, first: string, second: string) {
  const nodes = { [first]: say("first", version), [second]: say("second", version), third: say("third", version) };
  return line(nodes, Log, { interruptBefore: [first], interruptAfter: [second] });
}

export const [stops1, stops2] = [stopping(1, "a", "b"), stopping(2, "first", "second")];

const Memory = Annotation.Root({ ...Log.spec, calls: Annotation<number>({ reducer: (sum, added) => sum + added }) });

function remembering(name: string) {
  const inner = line({ count: () => ({ calls: 1 }) }, Memory, { checkpointer: true });
  return line({ [name]: async () => ({ log: [`call ${(await inner.invoke({ log: [] })).calls}`] }) });
}

export const [memory1, memory2] = [remembering("helper"), remembering("assistant")];

export const joinedAside = joined(2, "early", "approve", "aside");

const parallel = (...names: string[]) =>
  names.reduce(
    (builder, name) => builder.addNode(name, () => ({ log: [interrupt(`${name}?`)] })).addEdge(START, name),
    new StateGraph(Log) as StateGraph<typeof Log, typeof Log.State, typeof Log.Update, string>,
  );

export const [merged1, merged2] = [parallel("a", "b"), parallel("c")];
