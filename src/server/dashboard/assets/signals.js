// How any part of the page asks `app.js` for something, without importing it.

export const signals = new EventTarget();

/** Draws the page again from what is known. */
export const redraw = () => signals.dispatchEvent(new Event("redraw"));

/** Fetches what has changed now, rather than at the next tick. */
export const refresh = () => signals.dispatchEvent(new Event("refresh"));
