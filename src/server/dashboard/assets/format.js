// Numbers, times and values in words.

const whole = new Intl.NumberFormat("en");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const roughly = (number) => brief.format(number);

/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** With more digits for amounts that cents would hide. @param {number | null} usd */
export function dollars(usd) {
  if (usd === null) return "unknown";
  const isInCents = usd >= 0.1 || usd === Number(usd.toFixed(2));
  return isInCents ? cents.format(usd) : `$${usd.toFixed(usd < 0.001 ? 6 : 4)}`;
}

/** @param {Usage} usage */
export const tokensIn = (usage) =>
  usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens;

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** @param {number} at milliseconds since the Unix epoch */
export function ago(at) {
  const minutes = Math.floor((Date.now() - at) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(at).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** @type {(part: number, all: number) => string} */
export const percent = (part, all) => `${all ? (100 * part) / all : 0}%`;

/** A string's own text, and any other value as JSON. @type {(value: unknown, indent?: number) => string} */
export function plain(value, indent) {
  if (value === null || value === undefined) return "";
  return typeof value === "string" ? value : JSON.stringify(value, null, indent);
}

/**
 * What to call an agent: its step and row, and for a child its name and task.
 * @param {Step[]} steps
 * @param {{ agent: string, index: number, description?: string | null }} who
 */
export function agentName(steps, { agent, index, description }) {
  const [id, ...family] = agent.split(".");
  if (family.length) return [family.join("."), description].filter(Boolean).join(" · ");
  const number = Number.parseInt(id ?? "");
  const step = steps.find((step) => step.id === number || step.works_as === number);
  // Inside a group every lone step is row 0 of its own pass, which says nothing.
  const isAlone = index === 0 && (step?.within !== null || step.items.total <= 1);
  return `${step?.name ?? "output"}${isAlone ? "" : ` · row ${count(index)}`}`;
}
