// Each panel polls for its own answer, and only while it is on a visible page.
import { changed, query } from "./state.js";

const RETRY_MS = 2000;
const sources = new Map();

/**
 * The newest answer, as {data, error, stale, working}. It is asked for again every `seconds`, and when `version` changes.
 * After the parameters change, the old data stays, as `stale`, so that the page does not jump. While the next answer
 * takes long, `working` has what the server says of it.
 */
export function ask(name, path, parameters, seconds, version) {
  if (!sources.has(name)) sources.set(name, {});
  const source = sources.get(name);
  const url = `api/${path}${query(parameters)}`;
  if (source.url !== url) {
    source.request?.abort();
    Object.assign(source, { url, request: null, error: null, working: null, stale: true, due: 0, rested: 0 });
  }
  if (source.version !== version) source.due = source.rested;
  Object.assign(source, { seconds, version, wanted: true });
  return source;
}

/** Called after each drawing, to forget the panels that have gone. */
export function settle() {
  for (const [name, source] of sources) {
    if (!source.wanted) {
      source.request?.abort();
      sources.delete(name);
    }
    source.wanted = false;
  }
  poll();
}

function poll() {
  if (document.hidden) return;
  for (const source of sources.values()) if (!source.request && source.due <= performance.now()) load(source);
}

async function load(source) {
  const request = (source.request = new AbortController());
  const began = performance.now();
  let status, body;
  try {
    // A page opened as user:password@host may not fetch a relative address.
    const url = new URL(source.url, location.origin + location.pathname);
    // Slow work is asked for a second at a time, so that the browser's six connections go round all of the panels.
    do {
      status = undefined;
      const reply = await fetch(url, { signal: request.signal, headers: { prefer: "respond-async" }, cache: "no-store" });
      status = reply.status;
      body = await reply.json();
      if (status === 202 && !request.signal.aborted) {
        source.working = body;
        changed();
      }
    } while (status === 202);
  } catch {
    body = {
      error: status ? `The dashboard failed with status ${status}.` : "The dashboard's server does not answer.",
    };
  }
  if (request.signal.aborted) return;
  const took = performance.now() - began;
  // A slow question is asked less often, so that an open tab never keeps the server busy.
  const rested = began + Math.min(3 * took, took + 15_000);
  const wait = body.error && status !== 400 && status !== 504 ? RETRY_MS : source.seconds * 1000;
  Object.assign(source, { request: null, working: null, stale: false, rested, due: Math.max(began + wait, rested) });
  Object.assign(source, body.error ? { data: null, error: body.error, status } : { data: body, error: null });
  changed();
}

setInterval(poll, 100);
