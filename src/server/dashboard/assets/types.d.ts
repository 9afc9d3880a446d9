// The shapes of the daemon's answers, for the type check. This file is not served.

/** An element that is yet to be drawn. */
interface View {
  tag: string;
  props: Props;
  children: Child[];
}
/** Attributes, with `key` for identity in a list, `style` for CSS properties and `on…` for handlers. */
type Props = Record<string, unknown>;
/** Lists are flattened. `null`, `undefined` and `false` draw nothing. */
type Child = View | string | null | undefined | false;

interface Page {
  title(): string;
  /** Fetches what has changed. */
  load(): Promise<unknown>;
  view(): Child[];
}

type ItemStatus = "ok" | "failed" | "pending";

interface Items {
  total: number;
  ok: number;
  failed: number;
  reused: number;
}

interface Usage {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
}

interface Approval {
  id: string;
  agent: string;
  tool: string;
  prompt: string;
}

interface ListedRun {
  run: string;
  title: string;
  command: string;
  status: string;
  items: Items;
  cost_usd: number | null;
  started_at_ms: number;
  waiting: number;
}

interface RunList {
  runs: ListedRun[];
  total: number;
}

interface RunReport {
  run: string;
  command: string;
  status: string;
  output: unknown;
  error: string | null;
  lacks: string | null;
  items: Items;
  usage: Usage;
  cost_usd: number | null;
  budget_usd: number | null;
  saved_usd: number | null;
  failed_calls: number;
  costs: { model: string; calls: number; usage: Usage; cost_usd: number | null }[];
  approvals: Approval[];
  branches: string[];
  started_at_ms: number;
}

interface Step {
  id: number;
  works_as: number;
  name: string;
  kind: string;
  within: number | null;
  needs: number[];
  models: string[];
  status: string | null;
  items: Items;
}

interface Overview {
  title: string;
  waiting: number;
  seq: number;
  report: RunReport;
  steps: Step[];
}

interface Span {
  agent: string;
  index: number;
  description: string | null;
  from_ms: number;
  to_ms: number;
  status: ItemStatus | null;
}

interface Activity {
  worked_ms: number;
  slice_ms: number;
  slices: { agents: number; failed: number; usd: number[]; tokens: number[] }[];
  models: string[];
  spans: Span[];
  all_spans: number;
  is_partial: boolean;
}

interface Row {
  agent: string;
  index: number;
  item: unknown;
  status: ItemStatus;
  output: unknown;
  model: string | null;
  error: string | null;
}

/** Those that the page shows. `docs/events.md` has all. */
type RunEvent = { seq: number; agent: string } & (
  | { type: "message"; role: string; text: string }
  | { type: "turn_done"; model: string; usage: Usage | null; cost_usd: number | null }
  | { type: "tool_started"; name: string; arguments: unknown }
  | { type: "tool_finished"; name: string; status: string; summary: string; error: string | null }
  | { type: "approval_required"; tool: string }
  | { type: "checked"; passed: boolean; reason: string }
  | { type: "routed"; model: string; rule: string }
  | { type: "escalated"; model: string; reason: string }
  | { type: "summarised"; text: string }
  | { type: "error"; message: string }
  | { type: "round_started"; round: number }
  | { type: "agent_started"; index: number; resumed: boolean; description?: string }
  | {
      type: "agent_finished";
      index: number;
      status: ItemStatus;
      output: unknown;
      error: string | null;
      reused: boolean;
    }
);

interface ConversationPart {
  events: RunEvent[];
  has_more: boolean;
  below: RunEvent[];
}
