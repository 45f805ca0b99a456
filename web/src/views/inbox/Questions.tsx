import { Check, MessageSquareReply, Pencil, Play, Wrench, X } from "lucide-react";
import { useState, type ReactNode } from "react";

import { useAction } from "../../api/queries";
import type { RunOptions } from "../../api/runs";
import type { Interrupt } from "../../api/types";
import { isObject, parseField, parseObjectField, pretty } from "../../lib/json";
import { Button } from "../../ui/Button";
import { ConfirmButton } from "../../ui/Dialog";
import { Checkbox, Field, fieldText, JsonInput } from "../../ui/fields";
import { Json } from "../../ui/Json";
import { Markdown } from "../../ui/Markdown";
import { hasFields, readFields, SchemaFields } from "../../ui/SchemaFields";
import { ErrorNotice } from "../../ui/states";
import { Badge } from "../../ui/values";
import { reviewOf, type Action, type Decision, type Review } from "./reviews";

type Answer<T> = (answer: T) => Promise<unknown>;

/** Sends one answer for one click, and shows why the server refused it. */
function AnswerButton({
  icon,
  text,
  onAnswer,
}: {
  icon: typeof Check;
  text: string;
  onAnswer: Answer<void>;
}): ReactNode {
  const action = useAction(onAnswer);
  return (
    <>
      <Button
        tone="primary"
        icon={icon}
        aria-busy={action.isPending}
        onClick={() => action.isPending || action.mutate()}
      >
        {text}
      </Button>
      <ErrorNotice error={action.error} />
    </>
  );
}

interface ActionProps {
  action: Action;
  decided?: Decision;
  onDecide: Answer<Decision>;
}

function ActionToReview({ action: { name, args, description, allowed }, decided, onDecide }: ActionProps): ReactNode {
  return (
    <div className="stack">
      <div className="row">
        <Wrench /> <code className="call-name">{name}</code>
        {decided && <Badge>Will {decided.type}</Badge>}
      </div>
      {description && <Markdown text={description} />}
      <Json value={decided?.type === "edit" ? decided.args : args} label="arguments" />
      <div className="row">
        {allowed.includes("approve") && (
          <AnswerButton icon={Check} text="Approve" onAnswer={() => onDecide({ type: "approve" })} />
        )}
        {allowed.includes("edit") && (
          <ConfirmButton
            icon={Pencil}
            question={`Edit the call to ${name}`}
            consequence={
              <Field label="Arguments">
                <JsonInput name="args" defaultValue={pretty(args)} />
              </Field>
            }
            confirm="Approve with these"
            harmless
            onConfirm={async (form) =>
              onDecide({ type: "edit", args: parseObjectField("Arguments", fieldText(form, "args")) })
            }
          >
            Edit
          </ConfirmButton>
        )}
        {allowed.includes("respond") && (
          <ConfirmButton
            icon={MessageSquareReply}
            question={`Answer in place of ${name}`}
            consequence={
              <Field label="Answer" hint="The tool does not run. The model gets this as its result.">
                <textarea name="message" required />
              </Field>
            }
            confirm="Send"
            harmless
            onConfirm={(form) => onDecide({ type: "respond", message: fieldText(form, "message") })}
          >
            Respond
          </ConfirmButton>
        )}
        {allowed.includes("reject") && (
          <ConfirmButton
            icon={X}
            question={`Reject the call to ${name}?`}
            consequence={
              <Field label="Reason" hint="Optional. The tool does not run.">
                <textarea name="message" />
              </Field>
            }
            confirm="Reject"
            onConfirm={(form) => onDecide({ type: "reject", message: fieldText(form, "message") })}
          >
            Reject
          </ConfirmButton>
        )}
      </div>
    </div>
  );
}

function ReviewQuestion({ review, onAnswer }: { review: Review; onAnswer: Answer<unknown> }): ReactNode {
  const [decisions, setDecisions] = useState<(Decision | undefined)[]>(review.actions.map(() => undefined));
  const decide = async (index: number, decision: Decision): Promise<void> => {
    const all = decisions.with(index, decision);
    if (all.every((one) => one !== undefined)) await onAnswer(review.answer(all));
    else setDecisions(all);
  };
  return (
    <>
      {review.actions.map((action, i) => (
        <ActionToReview key={i} action={action} decided={decisions[i]} onDecide={(decision) => decide(i, decision)} />
      ))}
      {decisions.length > 1 && (
        <small>The thread goes on once each of these {decisions.length} calls has a decision.</small>
      )}
    </>
  );
}

function OpenQuestion({ interrupt, onAnswer }: { interrupt: Interrupt; onAnswer: Answer<unknown> }): ReactNode {
  const { value, response_schema: schema } = interrupt;
  const { question, ...rest } = isObject(value) ? value : { question: value };
  const details = typeof question === "string" ? rest : value;
  const takesYesOrNo = !schema || schema.type === "boolean";
  const read = (form: FormData): unknown => {
    if (hasFields(schema)) return readFields(schema, form);
    return form.has("json") ? parseField("The answer", fieldText(form, "answer")) : fieldText(form, "answer");
  };
  const fields = hasFields(schema) ? (
    <SchemaFields schema={schema} />
  ) : (
    <>
      <Field
        label="Answer"
        hint={schema ? `It must fit ${JSON.stringify(schema)}` : "What interrupt() returns to the graph."}
      >
        <textarea name="answer" required />
      </Field>
      <Checkbox name="json" defaultChecked={schema && schema.type !== "string"}>
        Read it as JSON
      </Checkbox>
    </>
  );
  return (
    <div className="stack">
      {typeof question === "string" && <Markdown text={question} />}
      {(details !== rest || Object.keys(rest).length > 0) && <Json value={details} label="question" />}
      <div className="row">
        {takesYesOrNo && <AnswerButton icon={Check} text="Approve" onAnswer={() => onAnswer(true)} />}
        <ConfirmButton
          icon={Pencil}
          question="Answer the graph"
          consequence={fields}
          confirm="Send"
          harmless
          onConfirm={async (form) => onAnswer(read(form))}
        >
          Answer
        </ConfirmButton>
        {takesYesOrNo && (
          <>
            <ConfirmButton
              icon={X}
              question="Reject?"
              consequence="The graph goes on with the answer false."
              confirm="Reject"
              onConfirm={() => onAnswer(false)}
            >
              Reject
            </ConfirmButton>
            <small>
              Approve sends <code>true</code>, and Reject <code>false</code>.
            </small>
          </>
        )}
      </div>
    </div>
  );
}

/** What a paused thread asks. Without interrupts it stands at a breakpoint, or after an edit. */
export function Questions({ interrupts, onRun }: { interrupts: Interrupt[]; onRun: Answer<RunOptions> }): ReactNode {
  if (interrupts.length === 0) {
    return (
      <div className="row">
        <AnswerButton icon={Play} text="Continue" onAnswer={() => onRun({ input: null })} />
        <span className="muted">It asks nothing: it stopped at a breakpoint, or its state was edited.</span>
      </div>
    );
  }
  return interrupts.map((interrupt, i) => {
    const { id, value } = interrupt;
    const answer: Answer<unknown> = (resume) => onRun({ command: { resume: id ? { [id]: resume } : resume } });
    const review = reviewOf(interrupt);
    const key = JSON.stringify([id ?? i, value]);
    if (review) return <ReviewQuestion key={key} review={review} onAnswer={answer} />;
    return <OpenQuestion key={key} interrupt={interrupt} onAnswer={answer} />;
  });
}
