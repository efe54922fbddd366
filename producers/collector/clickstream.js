// The clickstream tracker. See docs/trackers.md.
(() => {
  if (window.clickstream?.track) return;
  const { src, dataset } = document.currentScript;
  const cookieless = (dataset.cookieless ?? "false") !== "false";
  const query = encodeURIComponent(dataset.key || "") + (cookieless ? "&cookieless=1" : "");
  const endpoint = new URL("v1/events?key=" + query, src);
  const PREFIX = `clickstream:${dataset.key || ""}:`;
  const MAX_BYTES = 30000; // Two batches must fit in the 64 KB of keepalive requests.
  const MAX_EVENTS = 500;
  // How long a view is held, in ticks of 100 ms.
  const TICKS = { pushRedirect: 5, replaceRedirect: 10, titled: 10, untitled: 30 };
  const CLICKABLE = "a[href],button,[role=button],[type=submit],[type=button],[data-track]";
  // Tags, and the click ids of schemas/dimensions/sources.toml.
  const CAMPAIGN =
    /^(utm|gad|mc)_|(clid|braid|cl(ic)?kid)$|^(li_fat_id|s[cs]cid|rdt_cid|tblci|dicbo|awc|cjevent|_hsenc|mkt_tok|_kx)$/i;
  const NOBODY = /^(|null|undefined|None|\[object Object])$/; // What templates print for a missing id.

  const queue = new Map();
  const sending = new Set();
  let visitor = {};
  let domain = dataset.domain;
  let referrer = document.referrer;
  let oldTitle = document.title;
  let cookie, route, routed, held, timer, dailyId;
  let count = 0;
  let failures = 0;

  // Storage may be blocked or full. Memory then serves alone.
  const attempt = (action) => {
    try {
      return action();
    } catch {}
  };
  const inStorage = (action) => (cookieless ? undefined : attempt(action));
  const newId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");
  const size = (text) => new Blob([text]).size;
  const isFinal = (reply) => [200, 400, 401].includes(reply?.status);
  const userOf = (id) => (NOBODY.test(id) ? undefined : `${id}`);
  const getCookie = () => inStorage(() => document.cookie.match(/(?:^| )clickstream=(%7B[^;]+)/)[1]);
  const setCookie = (pair, scope, age) =>
    (document.cookie = `${pair};domain=${scope};path=/;max-age=${age};samesite=lax`);

  // Browsers refuse cookies for public suffixes, so the first that sticks is the site's.
  function widestDomain() {
    const labels = location.hostname.split(".");
    for (let n = 2; n <= labels.length; n++) {
      const scope = labels.slice(-n).join(".");
      setCookie("clickstream_probe=1", scope, 9);
      const stuck = document.cookie.includes("clickstream_probe=");
      setCookie("clickstream_probe=", scope, 0);
      if (stuck) return scope;
    }
    return "";
  }

  const consents = () => visitor.consent ?? dataset.consent !== "wait";

  // The cookie may have been cleared, or changed by another tab.
  function allowed() {
    if (cookie !== (cookie = getCookie())) {
      const waiting = consents() ? {} : visitor;
      visitor = attempt(() => JSON.parse(decodeURIComponent(cookie))) || {};
      visitor.userId = userOf(visitor.userId);
      // What waited here for consent belongs to the visitor who gave it there.
      if (waiting.anonymousId && visitor.consent) {
        visitor.anonymousId ??= waiting.anonymousId;
        visitor.userId ??= waiting.userId;
        queue.forEach((json, name) => queue.set(name, json.replace(waiting.anonymousId, visitor.anonymousId)));
        queue.forEach(store);
      }
    }
    return consents();
  }

  function remember(changes) {
    const mayStore = allowed();
    visitor = { ...visitor, ...changes };
    if (mayStore || "consent" in changes) {
      const pair = "clickstream=" + encodeURIComponent(JSON.stringify(visitor));
      inStorage(() => setCookie(pair, (domain ??= widestDomain()), 365 * 86400));
      cookie = getCookie();
    }
  }

  function refused() {
    allowed();
    return visitor.consent === false;
  }

  // Two people who share a browser must not share an anonymous id.
  function become(userId) {
    if (refused()) return;
    if (visitor.userId && visitor.userId !== userId) reset();
    remember({ userId });
  }

  const reset = () => remember({ anonymousId: undefined, userId: undefined });

  // One item for each event, so that tabs do not overwrite each other.
  const store = (json, name) => inStorage(() => localStorage.setItem(name, json));

  function forget(name) {
    queue.delete(name);
    inStorage(() => localStorage.removeItem(name));
  }

  const forgetAll = () => [...queue.keys()].forEach(forget);

  // A view that another tab holds is left to that tab, unless it seems to have crashed.
  function restore() {
    for (const [name, json] of inStorage(() => Object.entries(localStorage).sort()) || []) {
      const event = name.startsWith(PREFIX) && attempt(() => JSON.parse(json));
      if (event && !(event.held && Date.now() - event.timestamp < 60000)) enqueue(name, { ...event, held: undefined });
    }
  }

  function enqueue(name, event) {
    const json = attempt(() => JSON.stringify(event));
    if (json && size(json) < MAX_BYTES) return queue.set(name, json);
    console.warn("clickstream: too large, or not JSON:", event.eventType);
  }

  function record(eventType, fields) {
    if (refused()) return;
    if (!cookieless) remember({ anonymousId: visitor.anonymousId || newId() });
    const { anonymousId, userId } = visitor;
    const event = { eventId: newId(), eventType, timestamp: Date.now(), anonymousId, userId };
    const name = `${PREFIX}${event.timestamp}:${1e9 + count++}:${event.eventId}`;
    if (!enqueue(name, { ...event, url: location.href, referrer, title: document.title, ...fields })) return;
    if (allowed()) store(queue.get(name), name);
    if (queue.size > MAX_EVENTS) forget(queue.keys().next().value);
    timer ||= setTimeout(flush, 1000);
    return name;
  }

  async function flush(leaving) {
    if (leaving) release();
    clearTimeout(timer);
    timer = 0;
    if (refused()) forgetAll();
    if (!allowed() || (sending.size && !leaving)) return;
    if (dailyId) queue.forEach((json, name) => enqueue(name, { anonymousId: dailyId, ...JSON.parse(json) }));
    let bytes = 0;
    // Nothing overtakes a held view.
    const fits = (name) => (bytes += name === held?.name ? Infinity : size(queue.get(name)) + 1) <= MAX_BYTES;
    const names = [...queue.keys()].filter((name) => !sending.has(name) && fits(name));
    if (!names.length) return;
    // An empty batch asks for the id, which makes a retry from another address a copy.
    if (cookieless && dailyId === undefined && !leaving) names.length = 0;
    names.forEach((name) => sending.add(name));
    const reply = await fetch(endpoint, {
      method: "POST",
      body: `{"sentAt":${Date.now()},"events":[${names.map((name) => queue.get(name))}]}`,
      keepalive: true,
      credentials: "omit",
      signal: AbortSignal.timeout?.(30000),
    }).catch(() => {});
    names.forEach((name) => sending.delete(name));
    const body = reply?.json().catch(() => {});
    report(reply, body);
    let seconds = 0;
    if (isFinal(reply)) {
      names.forEach(forget);
      failures = 0;
      if (cookieless) dailyId = (await body)?.anonymousId || "";
    } else {
      seconds = (+reply?.headers.get("Retry-After") || Math.min(2 ** failures++, 60)) * (1 + Math.random() / 2);
    }
    clearTimeout(timer);
    timer = queue.size && setTimeout(flush, seconds * 1000);
  }

  // A collector that stays out of reach is reported once.
  async function report(reply, body) {
    if (failures && !reply) return;
    const answer = (await body) || {};
    const problems = reply?.ok ? [...(answer.rejected || []), ...(answer.warnings || [])] : [answer];
    const outcome = reply?.ok ? "an event has a fault" : isFinal(reply) ? "events were refused" : "events must wait";
    const status = reply ? `status ${reply.status}` : `no answer from ${endpoint.origin}`;
    for (const { message } of problems) console.warn(`clickstream: ${outcome}: ${message || status}`);
  }

  // A view takes its place in the queue at once, but is held there while its page may redirect or set its title.
  function view() {
    held = { name: record("page_view", { held: true }), url: location.href, title: document.title, ticks: 0 };
    watch(held);
  }

  // Ticks stand still while the page loads or computes, so a slow device gets longer.
  function watch(watched) {
    setTimeout(() => {
      if (held !== watched) return;
      if (document.readyState === "complete" || performance.now() > 10000) held.ticks++;
      if (held.title !== document.title) revise({ title: document.title });
      held.ticks < (titled() ? TICKS.titled : TICKS.untitled) ? watch(held) : release();
    }, 100);
  }

  // Without a router, a page comes with its title.
  const titled = () => document.title !== oldTitle || !(routed || history.state);

  function revise(changes) {
    const { name } = Object.assign(held, changes);
    if (!queue.has(name) || !enqueue(name, { ...JSON.parse(queue.get(name)), ...changes })) return;
    if (inStorage(() => localStorage.getItem(name))) store(queue.get(name), name);
  }

  function release(title = document.title) {
    if (!held) return;
    revise({ title: (oldTitle = title), held: undefined });
    held = undefined;
    timer ||= setTimeout(flush);
  }

  const parameters = ({ search, hash }) => new URLSearchParams(search + hash.replace(/^[^?]*\??/, "&"));

  // This page's URL, with the campaign tags that a redirect from `landing` has dropped.
  function withCampaign(landing) {
    const url = new URL(location);
    const kept = parameters(url);
    for (const [name, value] of parameters(new URL(landing))) {
      if (CAMPAIGN.test(name) && !kept.getAll(name).includes(value)) url.searchParams.set(name, value);
    }
    return url.href;
  }

  // An anchor is no new page, nor is a query rewritten in place.
  function navigated(replaced) {
    const previous = route;
    const significant = (url) => (replaced ? url.replace(/\?[^#]*/g, "") : url);
    route = location.href.replace(/#(?![/!]).*/, "");
    if (significant(route) === significant(previous)) return;
    routed = !!previous;
    if (held && !held.used && held.ticks < (replaced ? TICKS.replaceRedirect : TICKS.pushRedirect)) {
      held.ticks = 0;
      return revise({ url: withCampaign(held.url) });
    }
    release(held?.title); // Some routers have set the next title by now.
    referrer = previous || referrer;
    view();
  }

  // What follows the visitor's own action is no redirect.
  function used(link) {
    if (titled() || (link && link !== location.href)) release();
    else if (held) held.used = true;
  }

  // Only attributes are read: text and values may have been typed.
  function click(event) {
    const target = event.composedPath().find((node) => node.matches?.(CLICKABLE));
    used(target?.href);
    if (!target || target.isContentEditable || event.button > 1) return;
    const element = target.dataset.track || target.id || target.getAttribute("name") || target.localName;
    record("click", { element, properties: { href: target.getAttribute("href") ?? undefined } });
  }

  window.clickstream = {
    track(type, properties) {
      record(type, { properties, revenue: properties?.revenue, currency: properties?.currency });
    },
    identify(id, properties) {
      if (!Number.isFinite(id) && !["string", "bigint"].includes(typeof (id ?? ""))) {
        return console.warn("clickstream: identify takes a string or a number as the user's id, not", id);
      }
      // An app gives no id while it loads its user, so that keeps the anonymous id.
      if (userOf(id)) become(userOf(id));
      else if (!refused()) remember({ userId: undefined });
      record("identify", { properties });
    },
    reset,
    optIn() {
      const wasRefused = refused();
      if (wasRefused) forgetAll();
      remember({ consent: true });
      if (wasRefused) view();
      queue.forEach(store);
      flush();
    },
    optOut() {
      remember({ consent: false, anonymousId: undefined, userId: undefined });
      restore();
      flush();
    },
  };

  for (const method of ["pushState", "replaceState"]) {
    const original = history[method];
    history[method] = (...values) => {
      original.apply(history, values);
      navigated(method === "replaceState");
    };
  }
  addEventListener("popstate", () => navigated());
  window.navigation?.addEventListener?.("navigate", (event) => event.navigationType === "traverse" && release());
  addEventListener("pageshow", (event) => event.persisted && view());
  addEventListener("click", click, true);
  addEventListener("auxclick", click, true);
  addEventListener("keydown", () => used(), true);
  addEventListener("online", () => flush());
  // On the way to another site, Chromium ends a busy page before its pagehide. Phones may send no beforeunload.
  addEventListener("beforeunload", () => flush(true));
  addEventListener("pagehide", () => flush(true));
  addEventListener("visibilitychange", () => document.hidden && flush(true));
  restore();
  if ("user" in dataset) become(userOf(dataset.user));
  navigated();
  // The app may have redirected before this script ran.
  attempt(() => revise({ url: withCampaign(performance.getEntriesByType("navigation")[0].name) }));
})();
