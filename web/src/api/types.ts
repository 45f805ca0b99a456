// The console's names for the API's types. `npm run types` generates schema.d.ts from the OpenAPI document.
import type { components } from "./schema";

export type Schemas = components["schemas"];

export type Whoami = Schemas["Identity"];
export type Stats = Schemas["StatsReply"];
export type StorageStats = Schemas["StorageStats"];
export type Readiness = Schemas["Readiness"];
export type RunStatus = Schemas["Run"]["status"];
export type RunPeriod = Schemas["RunPeriod"];
export type RunReport = Schemas["RunReport"];
export type State = Schemas["ThreadState"];
export type Interrupt = Schemas["Interrupt"];
export type Outline = Schemas["CheckpointOutline"];
export type Verdict = Schemas["Verification"];
export type Expiry = Schemas["ThreadExpiry"];
export type CronRow = Schemas["Cron"];
export type StoreItem = Schemas["Item"] & Partial<Pick<Schemas["FoundItem"], "score">>;

/** The fields that the console selects of a thread. They leave out its state, which may be large or damaged. */
export type ThreadRow = Pick<
  Schemas["Thread"],
  "thread_id" | "status" | "created_at" | "updated_at" | "metadata" | "error"
> &
  Pick<Schemas["SelectedThread"], "interrupts" | "extracted">;
