// Each panel polls for its own answer, and only while it is on a visible page.
import { changed, query } from "./state.js";

const RETRY_MS = 2000;
const sources = new Map();

/**
 * The newest answer, as {data, error, stale, working}. It is asked for again every `seconds`, and when `version` changes.
 * After the parameters change, the old data stays, as `stale`, so that the page does not jump. While the next answer
 * takes long, `working` has what the server says of it. `name` tells apart the panels that ask one path.
 */
export function ask(name, path, parameters, seconds, version) {
  const key = `${path} ${name}`;
  if (!sources.has(key)) sources.set(key, { path });
  const source = sources.get(key);
  const search = query(parameters);
  if (source.search !== search) {
    source.request?.abort();
    Object.assign(source, { search, request: null, error: null, working: null, stale: true, due: 0, rested: 0 });
  }
  if (source.version !== version) source.due = source.rested;
  Object.assign(source, { seconds, version, wanted: true });
  return source;
}

/** A panel's question once more, with other parameters such as a higher limit. It gives {data} or {error}. */
export const askOnce = ({ path, search }, changes) => request(path, query(changes, search));

/** Called after each drawing, to forget the panels that have gone. */
export function settle() {
  for (const [key, source] of sources) {
    if (!source.wanted) {
      source.request?.abort();
      sources.delete(key);
    }
    source.wanted = false;
  }
  poll();
}

function poll() {
  if (document.hidden) return;
  for (const source of sources.values()) if (!source.request && source.due <= performance.now()) load(source);
}

async function request(path, search, signal, whileWorking) {
  // A page opened as user:password@host may not fetch a relative address.
  const url = new URL(`api/${path}${search}`, location.origin + location.pathname);
  // Slow work is asked for a second at a time, so that the browser's six connections go round all of the panels.
  while (true) {
    const options = { signal, headers: { prefer: "respond-async" }, cache: "no-store" };
    const reply = await fetch(url, options).catch(() => null);
    if (!reply) return { data: null, error: "The dashboard's server does not answer." };
    const { status } = reply;
    const body = await reply.json().catch(() => ({ error: `The dashboard failed with status ${status}.` }));
    if (body.error) return { data: null, error: body.error, status };
    if (status !== 202) return { data: body, error: null, status };
    if (!signal?.aborted) whileWorking?.(body);
  }
}

async function load(source) {
  const { signal } = (source.request = new AbortController());
  const began = performance.now();
  const { data, error, status } = await request(source.path, source.search, signal, (working) => {
    source.working = working;
    changed();
  });
  if (signal.aborted) return;
  const took = performance.now() - began;
  // A slow question is asked less often, so that an open tab never keeps the server busy.
  const rested = began + Math.min(3 * took, took + 15_000);
  const wait = error && status !== 400 && status !== 504 ? RETRY_MS : source.seconds * 1000;
  const due = Math.max(began + wait, rested);
  Object.assign(source, { data, error, status, request: null, working: null, stale: false, rested, due });
  changed();
}

setInterval(poll, 100);
