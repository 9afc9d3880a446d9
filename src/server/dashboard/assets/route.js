// Where the user is. It is all in the address after `#`, so Back, reloading and bookmarks work.

export function route() {
  const [path = "", query] = location.hash.slice(1).split("?");
  return { path: path || "/", query: new URLSearchParams(query) };
}

/**
 * A link to this page with some of its query changed. `null` takes a part out.
 * @param {Record<string, string | number | null>} changes
 */
export function linkWith(changes) {
  const { path, query } = route();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, String(value));
  }
  return query.size ? `#${path}?${query}` : `#${path}`;
}

/** @type {(run: string, agent?: string) => string} */
export const linkToRun = (run, agent) =>
  `#/runs/${run}${agent ? `?${new URLSearchParams({ agent })}` : ""}`;
